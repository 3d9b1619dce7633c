"""The days of documented builds, and what `--exclude-newer` makes of them."""

from datetime import date

import pytest

from gpufix.measurement.documented import add_dates, list_documented_builds
from support.stacks import build, builds, catalog, resolve, target

ADA = target("RTX 4090", "580", "3.11")


def test_every_documented_build_has_a_date():
    undated = {str(one) for one in list_documented_builds() if not one.released}
    assert not undated, "add them to knowledge/documented/dates.toml"


def test_a_wheel_is_no_older_than_its_torch():
    def scatter(torch):
        return build("torch-scatter", "7.0", requires=[f"torch=={torch}.*"])

    listed = [build("torch", version) for version in ("2.0.1", "2.4.1", "2.4.0", "99.0")]
    listed += map(scatter, ("2.0", "2.4", "99.0"))
    dated = add_dates(listed, {"torch-scatter": {"7.0": date(2024, 1, 1)}})
    assert [one.released for one in dated] == [
        *("2023-05-08", "2024-09-04", "2024-07-24", ""),
        *("2024-01-01", "2024-07-24", ""),
    ]


@pytest.mark.parametrize(
    ("wanted", "day", "settings", "torch"),
    [
        ("torch", "2024-06-01", {}, "2.3.0"),
        ("torch", "2024-06-05", {"sources": ("pytorch",)}, "2.3.1"),
        ("torch", "2024-02-01", {"sources": ("conda:pytorch",), "conda": True}, "2.2.0"),
        ("torch-scatter", "2024-06-01", {}, "2.3.0"),
        ("flash-attn", "2024-03-01", {}, "2.2.1"),
        ("mmcv", "2024-01-01", {}, "2.1.2"),
    ],
)
def test_nothing_in_the_stack_is_from_after_the_day(wanted, day, settings, torch):
    resolution = resolve(wanted, ADA, exclude_newer=day, **settings)
    assert builds(resolution)["torch"].version == torch
    assert all("" < one.released <= day for one in builds(resolution).values())
    assert not [note for note in resolution.notes if day in note]


def test_a_feed_is_dated_too():
    old_driver = target("RTX 4090", "520", "3.11")
    chosen = builds(resolve("onnxruntime-gpu", old_driver, exclude_newer="2024-10-01"))
    assert chosen["onnxruntime-gpu"].version == "1.19.2"


def test_a_build_of_unknown_age_is_taken_only_for_a_pin_and_is_named(tmp_path):
    known = catalog(
        tmp_path,
        build("torch", "9", "12.1", "sm_80"),
        build("torch", "8", "12.1", "sm_80", released="2023-06-01"),
    )
    free = resolve("torch", ADA, known=known, exclude_newer="2024-01-01")
    assert (builds(free)["torch"].version, free.notes) == ("8", ())
    pinned = resolve("torch==9", ADA, known=known, exclude_newer="2024-01-01")
    assert builds(pinned)["torch"].version == "9"
    assert "The date of torch 9 is unknown, and may be after 2024-01-01." in pinned.notes
