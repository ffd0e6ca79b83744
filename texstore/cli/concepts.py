"""The commands about concepts: train, classify, evaluate and show."""

from pathlib import PurePath
from typing import Annotated

import typer

from texstore.backends import absolute
from texstore.cli.launch import launch, pick_fields, run_directly
from texstore.cli.options import STORE, Json, Prefect, Scheduler, Store, Workers
from texstore.cli.output import emit

commands = typer.Typer()

METHODS = "network|gaussian|lda|knn"

ModelFile = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A model file.  [default: the store's, or else the starter]"),
]
MinConfidence = Annotated[
    float | None, typer.Option(metavar="P", help="A region under this is unknown.  [default: the model's]")
]
Extend = Annotated[
    bool | None,
    typer.Option(
        "--extend/--no-extend",
        help="network: add to the starter's concepts.  [default: unless drawn labels name two or more]",
    ),
]
Space = Annotated[
    str | None, typer.Option(metavar="grey|rgb|ycbcr", help="gaussian: the colour space.  [default: ycbcr]")
]
Grid = Annotated[int | None, typer.Option(metavar="8|32", help="gaussian: a patch's side.  [default: 32]")]
Levels = Annotated[
    int | None,
    typer.Option(metavar="N", help="gaussian: wavelet levels.  [default: all; 3 without --space or --grid]"),
]
Representative = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="gaussian: first, mean, max-affiliation, largest-difference, max-square, vote or rank.  "
        "[default: mean]",
    ),
]
Affiliation = Annotated[
    str | None, typer.Option(metavar="sum|product", help="gaussian: how features combine.  [default: sum]")
]
Features = Annotated[
    list[str] | None,
    typer.Option(metavar="SET", help="A feature set to learn from. Repeatable.  [default: the method's own]"),
]
Neighbours = Annotated[
    int | None, typer.Option("-k", "--k", metavar="N", help="knn: neighbours.  [default: 1]")
]


@commands.command()
def train(
    store: Store = STORE,
    method: Annotated[str, typer.Option(metavar=METHODS, help="The kind of model.")] = "network",
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Write the model to this file too.")] = None,
    extend: Extend = None,
    hold_out: Annotated[float, typer.Option(metavar="SHARE", help="Photos kept for scoring it.")] = 0.1,
    only_if_changed: Annotated[
        bool, typer.Option("--only-if-changed", help="Do nothing if no label has changed.")
    ] = False,
    only_if_better: Annotated[
        bool, typer.Option("--only-if-better", help="Keep the current model if the new one scores worse.")
    ] = False,
    keep_method: Annotated[
        bool, typer.Option("--keep-method", help="Use the method and options of the current model.")
    ] = False,
    reset: Annotated[
        bool, typer.Option("--reset", help="Train nothing, and go back to the starter. Labels stay.")
    ] = False,
    space: Space = None,
    grid: Grid = None,
    levels: Levels = None,
    representative: Representative = None,
    affiliation: Affiliation = None,
    features: Features = None,
    k: Neighbours = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    prefect: Prefect = None,
    as_json: Json = False,
) -> None:
    """Learn concepts from the store's labels. The new model becomes the current one."""
    from texstore.pipeline.train import TrainOptions, train_model

    emit(launch("train", train_model, TrainOptions, locals(), store=absolute(store)), as_json)


@commands.command()
def classify(
    store: Store = STORE,
    model: ModelFile = None,
    min_confidence: Annotated[
        float | None,
        typer.Option(metavar="P", help="A region under this reads as unknown; 0 names all. It is kept."),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    prefect: Prefect = None,
    as_json: Json = False,
) -> None:
    """Name the regions that the model has not seen."""
    from texstore.pipeline.classify import ClassifyOptions, classify_regions

    emit(launch("classify", classify_regions, ClassifyOptions, locals(), store=absolute(store)), as_json)


@commands.command()
def evaluate(
    store: Store = STORE,
    model: ModelFile = None,
    report: Annotated[str | None, typer.Option(metavar="FILE", help="Write an HTML report.")] = None,
    min_confidence: MinConfidence = None,
    min_pixels: Annotated[int, typer.Option(metavar="N", help="A smaller region is not scored.")] = 64,
    method: Annotated[
        str | None, typer.Option(metavar=METHODS, help="Train this on some photos, and score the others.")
    ] = None,
    test_share: Annotated[
        float, typer.Option(metavar="SHARE", help="With --method: photos to score.")
    ] = 0.25,
    extend: Extend = None,
    space: Space = None,
    grid: Grid = None,
    levels: Levels = None,
    representative: Representative = None,
    affiliation: Affiliation = None,
    features: Features = None,
    k: Neighbours = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Score a model or a method on labelled photos that are new to it."""
    from texstore.pipeline.evaluate import EvaluateOptions, evaluate_model

    options = EvaluateOptions(**pick_fields(EvaluateOptions, locals()))
    emit(run_directly(lambda runner: evaluate_model(store, options, runner), workers, scheduler), as_json)


@commands.command()
def show(
    photo: Annotated[str, typer.Argument(metavar="PHOTO", help="Any photo, or its path in the store.")],
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="PNG, JPEG or WebP.  [default: ./NAME-concepts.png]")
    ] = None,
    store: Store = STORE,
    model: ModelFile = None,
    min_confidence: MinConfidence = None,
    as_json: Json = False,
) -> None:
    """Draw a photo's regions, their concepts and a legend. It needs no store."""
    from texstore.pipeline.show import show_photo

    out = out or f"{PurePath(photo).stem}-concepts.png"
    shown = show_photo(photo, store, out=out, model=model, min_confidence=min_confidence)
    emit({name: value for name, value in vars(shown).items() if name != "picture"}, as_json, shown.summary())
