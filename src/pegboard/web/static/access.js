// The token, and the secret path prefix, `root`, under which the browser sends the cookie. The server's half is auth.py.

export const withoutRoot = (path) => path.replace(/^\/~\w+/, "");

// Move the token out of the address, which people copy, and into local storage, which only this port's pages can read.
const address = new URL(location);
const { root } = document.body.dataset;
if (root && address.searchParams.has("token")) Object.assign(localStorage, { token: address.searchParams.get("token"), root });
address.searchParams.delete("token");
// The server gives `root` only to a request that it let in. So a link with no prefix, or with that of an earlier
// server, is loaded again under the stored one.
address.pathname = (root || localStorage.root || "") + withoutRoot(address.pathname);
if (root || address.pathname === location.pathname) history.replaceState(null, "", address);
else location.replace(address);

// Move this tab under the stored prefix, if that is of a later start of the server. Return whether it moved.
export function followRestart() {
  const moved = new URL(location);
  moved.pathname = (localStorage.root || "") + withoutRoot(moved.pathname);
  if (!localStorage.root || moved.pathname === location.pathname) return false;
  history.replaceState(null, "", moved);
  return true;
}
