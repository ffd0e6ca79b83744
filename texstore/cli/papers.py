"""The commands that rebuild the two papers' results."""

from typing import Annotated

import typer

from texstore.cli.launch import run_directly
from texstore.cli.options import Json, Workers
from texstore.cli.output import emit

commands = typer.Typer()
paper = typer.Typer(help="Rebuild a paper's results, beside its published figures.", no_args_is_help=True)
commands.add_typer(paper, name="paper")

Work = Annotated[
    str | None, typer.Option(metavar="DIR", help="Keep the stores here.  [default: a temporary folder]")
]


@paper.command()
def greve(
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="Has classes.txt, and images and masks under train and val.")
    ],
    work: Work = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Table III of Greve et al., on labelled scenes."""
    from texstore.papers.greve import rebuild_greve

    emit(run_directly(lambda runner: rebuild_greve(data, runner, work=work), workers, None), as_json)


@paper.command()
def busch(
    data: Annotated[str, typer.Argument(metavar="DATA", help="Has the Brodatz plates, such as D1.gif.")],
    figure: Annotated[str, typer.Option(metavar="FILE", help="PNG, SVG or PDF.")] = "busch-psnr.png",
    work: Work = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Table 1 and the PSNR figure of Busch et al., on the Brodatz plates."""
    from texstore.papers.busch import rebuild_busch

    emit(
        run_directly(lambda runner: rebuild_busch(data, runner, figure=figure, work=work), workers, None),
        as_json,
    )
