import datetime
import inspect
import shutil
from importlib import resources

import pytest

import texstore
from texstore.errors import InputError
from texstore.flows.archive import load_archive
from texstore.flows.dispatch import translate

SOURCE = 'sources = ["photos"]\n'


@pytest.fixture
def load(tmp_path):
    def load_text(text, encoding="utf-8"):
        (tmp_path / "archive.toml").write_bytes(text.encode(encoding))
        return load_archive(tmp_path / "archive.toml")

    return load_text


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_example_is_read_with_paths_that_start_at_its_folder(load, tmp_path, encoding, newline):
    example = (resources.files("texstore.catalogs") / "archive.toml").read_text("utf-8")
    archive = load(example.replace("\n", newline), encoding)

    assert archive.store == str(tmp_path / "texstore.zarr")
    assert [source.photos for source in archive.sources] == [
        f"{tmp_path}/photos",
        f"{tmp_path}/labelled/photos",
    ]
    plain, labelled = map(archive.choose_options, archive.sources)
    assert "masks" not in plain and labelled["masks"] == f"{tmp_path}/labelled/masks"
    assert (plain["exclude"], labelled["exclude"]) == (["Screenshots", "*.gif"], [])
    assert (plain["size"], plain["catalog"]) == (800, "holiday")
    [update], [compact] = (
        translate(schedule, archive.schedules.timezone)
        for schedule in (archive.schedules.update, archive.schedules.compact)
    )
    assert (update.interval, compact.cron) == (datetime.timedelta(minutes=15), "30 3 * * *")
    assert update.timezone == compact.timezone == "Europe/Berlin"


def test_every_option_of_ingest_is_a_key(load, tmp_path):
    archive = load('[[sources]]\nfrom_file = "list.txt"\ntimeout = 20\nretry_failed = true')
    options = archive.choose_options(*archive.sources)
    assert {
        "from_file": f"{tmp_path}/list.txt",
        "timeout": 20,
        "retry_failed": True,
    }.items() <= options.items()
    tables = [archive, archive.sources[0], archive.recipe, archive.cluster]
    keys = {key for table in tables for key in type(table).model_fields}
    assert keys >= inspect.signature(texstore.ingest).parameters.keys()


def test_short_forms_urls_and_a_catalog_beside_the_file(load, tmp_path):
    shutil.copy(resources.files("texstore.catalogs") / "holiday.toml", tmp_path / "mine.toml")
    archive = load(
        'store = "s3://bucket/store/"\ncatalog = "mine.toml"\n'
        '[sources]\nphotos = "../up"\nexclude = "*.gif"\n'
        '[schedules]\ntimezone = "america/new york"\nretrain.cron = "0  3 * * MON"\ncompact.enabled = false'
    )
    assert (archive.store, archive.catalog) == ("s3://bucket/store", str(tmp_path / "mine.toml"))
    assert (archive.sources[0].photos, archive.sources[0].exclude) == (str(tmp_path.parent / "up"), ["*.gif"])
    assert (archive.schedules.timezone, archive.schedules.retrain.cron) == ("America/New_York", "0 3 * * mon")
    assert translate(archive.schedules.compact, "UTC") == []


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("15 Min", 900), (" 1.5 hours ", 5400), ("2 weeks", 1209600)]
)
def test_intervals(load, text, seconds):
    schedule = load(f'{SOURCE}schedules.update.interval = "{text}"').schedules.update
    assert schedule.interval.total_seconds() == seconds


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "names no photos"),
        (SOURCE + 'Stor = "x"', "no key 'Stor'. Did you mean 'store'"),
        ('[[source]]\nphotos = "x"', "Did you mean 'sources'"),
        (
            '[[sources]]\nphotos = "x"\n[[sources]]\nphotos = "y"\nmask = "z"',
            "sources #2: .*Did you mean 'masks'",
        ),
        ('[[sources]]\nphotos = "x"\nstore = "y"', "'store' belongs at the top"),
        ('[[sources]]\nmasks = "x"', "sources #1: give photos .* or from_file"),
        ('[[sources]]\nphotos = "x"\ntimeout = "long"', "sources #1.timeout: .*number, not 'long'"),
        ('sources = [""]', "it is empty"),
        ('sources = ["C:\\new\\trip"]', "single quotes"),
        ("sources = [photos]", "not valid TOML.*line 1"),
        (SOURCE + "store = 5", "store: .*string, not 5"),
        (SOURCE + 'catalog = "holliday"', "catalog: holliday"),
        (SOURCE + "recipe.size = 8", "recipe: size is 8"),
        (SOURCE + 'recipe.sets = ["nope"]', "recipe: .*nope"),
        (SOURCE + 'exports = { format = "xmp" }', "exports #1.out: this key is missing"),
        (SOURCE + 'exports = { format = "xml", out = "a" }', "exports #1: There is no format 'xml'"),
        (SOURCE + 'exports = { format = "csv", out = "a", merge = true }', "merge applies to xmp"),
        (SOURCE + 'exports = { format = "csv", out = "s3://bucket/a" }', "exports go to a local path"),
        (SOURCE + 'schedules.export.interval = "1 h"', "schedules an export but names none"),
        (SOURCE + "cluster.workers = 0", "cluster.workers: .*not 0"),
        (SOURCE + 'cluster = { workers = 2, scheduler = "tcp://a:1" }', "not both"),
        (SOURCE + 'schedules.timezone = "Europe/Berlim"', "Did you mean 'Europe/Berlin'"),
        (SOURCE + 'schedules.update = "hourly"', "must be a table with some of these keys: interval, cron"),
        (SOURCE + "schedules.update.interval = 15", "15 is not an interval.*unit"),
        (SOURCE + 'schedules.update.interval = "0 s"', "a second or more"),
        (SOURCE + 'schedules.update.interval = "1 month"', "not an interval"),
        (SOURCE + 'schedules.update.interval = "365 days"', "longer than 90 days"),
        (SOURCE + 'schedules.update.cron = "0 25 * * *"', "schedules.update.cron: '0 25 .* Bad hour"),
        (SOURCE + 'schedules.update.cron = "0 0 31 2 *"', "not a cron line"),
        (SOURCE + 'schedules.update.cron = "0 0 3 * * *"', "6 fields"),
        (SOURCE + 'schedules.update.cron = "@reboot"', "not a cron line"),
        (SOURCE + 'schedules.update = { cron = "0 3 * * *", interval = "1 h" }', "either interval or cron"),
        ('sources = ["s3://key:hunter2@bucket"]', "may not hold credentials"),
        (SOURCE + 'store = ["s3://key:hunter2@bucket"]', "store: "),
    ],
)
def test_a_mistake_is_named_with_its_place(load, text, complaint):
    with pytest.raises(InputError, match=f"archive.toml: .*{complaint}") as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


def test_a_file_that_cannot_be_read(load, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load_archive(tmp_path / "absent.toml")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        load(SOURCE, "utf-16")
    with pytest.raises(InputError, match="1 MiB at most"):
        load(SOURCE + "#" * 2**20)
