"""Where the city's data is kept, its download at first use, and updates."""

import asyncio
from pathlib import Path

from pegboard.config.folders import data_folder
from pegboard.errors import MissingExtraError
from pegboard.toolkits.nyc.city import City, CityStore
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.local import LocalStore
from pegboard.toolkits.nyc.sources import Folder, Portal, Progress
from pegboard.toolkits.services import setting

_stores: dict[str | Path, CityStore] = {}
_downloads: dict[tuple[asyncio.AbstractEventLoop, CityStore], asyncio.Task[None]] = {}


def update(source: Path | None = None, progress: Progress = lambda *_: None) -> str:
    """Load the precincts, restrooms and tax lots, and return a summary of what was loaded.

    They come from NYC Open Data, or from the files in the folder `source`. `progress(step, done, total)` is called with
    counts of rows, and `total` may be None. Running servers pick up the new data by themselves. On any failure the old
    data stays as it was.
    """
    from pegboard.toolkits.nyc.reading import read_city  # Imports shapely.

    store = current_store()
    before = store.counts()
    data, left_out = read_city(Portal(progress) if source is None else Folder(source, progress), with_lots=True)
    counts = data.counts
    for kind, count in before.items():
        if counts[kind] < count / 2:
            raise NycError(
                f"The new data has {counts[kind]:,} {kind} and the old has {count:,}, so it looks cut short. "
                f"Nothing was changed. To load it all the same, first delete {store.name}."
            )
    progress("Saving", 0, 1)
    store.save(data, replace=True)
    progress("Saving", 1, 1)
    summary = (
        f"Loaded {counts['precincts']} precincts, {counts['restrooms']:,} working restrooms "
        f"and {counts['lots']:,} addresses into {store.name}."
    )
    return " ".join([summary, *left_out])


def current_store() -> CityStore:
    """Return the MongoDB store if PEGBOARD_MONGODB_URL is set, or else the local file's."""
    location = _location()
    return _stores.get(location) or _stores.setdefault(location, _open(location))


def _location() -> str | Path:
    return setting("PEGBOARD_MONGODB_URL") or data_folder()


def _open(location: str | Path) -> CityStore:
    if isinstance(location, Path):
        return LocalStore(location / "nyc.zip")
    try:
        from pegboard.toolkits.nyc.mongo import MongoStore
    except ModuleNotFoundError as error:
        raise MissingExtraError("PEGBOARD_MONGODB_URL", "mongodb") from error
    return MongoStore(location)


async def loaded_city() -> City | None:
    """Return the city's data, or None if none has been loaded yet."""
    # The first time may import MongoDB's driver, which would stall the loop.
    store = _stores.get(_location()) or await asyncio.to_thread(current_store)
    return await store.current()


async def required_city() -> City:
    """Return the city's data, downloading it first if there is none. Concurrent callers share one download."""
    while (city := await loaded_city()) is None:
        store = current_store()
        key = asyncio.get_running_loop(), store
        if key not in _downloads:
            _downloads[key] = asyncio.create_task(asyncio.to_thread(_download, store))
            _downloads[key].add_done_callback(_forget)
        await asyncio.shield(_downloads[key])
    return city


def _forget(task: asyncio.Task[None]) -> None:
    for key in [key for key, running in list(_downloads.items()) if running is task]:
        del _downloads[key]


def _download(store: CityStore) -> None:
    from pegboard.toolkits.nyc.reading import read_city

    try:
        data, _ = read_city(Portal(lambda *_: None), with_lots=False)
    except NycError as error:
        raise NycError(
            f"New York City's data is not loaded, and downloading it failed. {error} "
            "Run `pegboard nyc update` when online, or `pegboard nyc update --from DIR` with saved files."
        ) from None
    # An update that finished meanwhile has the lots too, and must stay.
    store.save(data, replace=False)
