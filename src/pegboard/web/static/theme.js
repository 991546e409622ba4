// Applies the saved theme. This is a classic script, not a module, so that it runs before the first paint.
if (localStorage.theme) document.documentElement.style.colorScheme = localStorage.theme;
