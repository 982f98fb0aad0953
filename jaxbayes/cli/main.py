"""The `jaxbayes` command. Each subcommand imports what it needs, so that --help is instant."""

import atexit
import gc
import io
import os
import sys
import warnings
from typing import Annotated

import typer

from jaxbayes import __version__
from jaxbayes.cli import demo, engagement, playlist
from jaxbayes.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.add_typer(engagement.app, name="engagement")
app.add_typer(playlist.app, name="playlist")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jaxbayes {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Join the tasks of this Slurm job.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Join a cluster at its process 0.")
    ] = None,
    processes: Annotated[int | None, typer.Option(metavar="N", help="In the cluster.")] = None,
    process: Annotated[int | None, typer.Option(metavar="N", help="This one, from 0.")] = None,
) -> None:
    """Fast Bayesian fits over very many rows."""
    if slurm or (coordinator, processes, process) != (None, None, None):
        from jaxbayes.engine.cluster import join_cluster

        join_cluster(coordinator=coordinator, processes=processes, process=process)


def main() -> None:
    _use_compile_cache()
    _collect_less()
    _print_any_character()
    warnings.showwarning = _show_warning
    try:
        try:
            app(prog_name="jaxbayes", windows_expand_args=False)  # a quoted glob is ours to match
        finally:
            sys.stdout.flush()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        print(
            f"error: out of memory. Use fewer columns or draws, or a lower --memory. {error}",
            file=sys.stderr,
        )
        sys.exit(1)
    except BrokenPipeError:  # the reader has seen enough
        os._exit(1)
    except ConnectionError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # JAX would wait at exit for the process that is gone
    except OSError as error:  # files that are named give an InputError, so mostly this is stdout
        place = error.filename or "Cannot write the output"
        print(f"error: {place}: {error.strerror or error}.", file=sys.stderr, flush=True)
        os._exit(2)  # Python would try again at exit


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _print_any_character() -> None:
    """On Windows, output that is redirected would be in a code page that lacks most of them."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _collect_less() -> None:
    """Imports make very many objects and no garbage. Searching them, and again at exit, is slow."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _use_compile_cache() -> None:
    """JAX runs whatever it finds in its cache, so only a folder private to the user will do."""
    from platformdirs import user_cache_path

    folder = user_cache_path("jaxbayes")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # jaxlib 0.10 logs a page of false alarms about CPU features on each hit. Real errors raise.
    # A parent process that imported JAX has set this already, so a default would not do.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
