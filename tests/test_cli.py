import codecs
import csv
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback

import labeledsim as ls
from labeledsim.cli import main
from labeledsim.cli.messages import for_shell

RNG = np.random.default_rng(0)
LATENTS = RNG.normal(size=(20, 3))
X = ls.from_array(
    RNG.poisson(np.exp(1 + 0.4 * LATENTS @ RNG.normal(size=(3, 24)))[:, None], (20, 8, 24)),
    dims=("stimulus", "trial", "neuron"),
    stimulus=np.arange(20),
    clip=("stimulus", np.arange(20) // 5),
    area=["V4", "IT", "V4"] * 8,
    session=np.arange(24) // 8,
)
MODEL = ls.from_array(
    LATENTS @ RNG.normal(size=(3, 10)), stimulus=np.arange(20), layer=["b"] * 4 + ["a"] * 6
)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    gappy = MODEL.where((MODEL["stimulus"] > 0) | (MODEL["layer"] == "a"))
    arrays = {"x": X, "model": MODEL, "fewer": MODEL[2:], "gappy": gappy}
    arrays |= {
        "repeat": X.rename(trial="repeat"),
        "whitened": X.noise.whiten(),
        "residuals": X.noise.residuals(),
        "gram": MODEL.sim.gram(),
        "rdm": MODEL.sim.rdm(),
        "unlabelled": MODEL.drop_vars("stimulus"),
    }
    np.save(folder / "four.npy", np.ones((2, 2, 2, 2)))
    (folder / "table.csv").touch()
    for name, array in arrays.items():
        ls.save(array, folder / f"{name}.zarr")
    xr.Dataset({"early": MODEL, "late": MODEL**2}).to_netcdf(folder / "two.nc")
    ls.save(xr.concat([MODEL, MODEL + 1], "stimulus"), folder / "rows.nc")
    return folder


@pytest.fixture
def run(stores, tmp_path, monkeypatch, capsys):
    """Run a command line in a new folder, where `@` leads to the inputs, and return its output."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        main([word.replace("@", f"{stores}/") for word in line.split()])
        return capsys.readouterr()

    return run


@pytest.fixture
def fail(run, capsys):
    def fail(line):
        with pytest.raises(SystemExit) as stop:
            run(line)
        printed = capsys.readouterr()
        assert stop.value.code in (1, 2)
        assert not printed.out
        (message,) = printed.err.splitlines()
        assert message.startswith("labeledsim: error: ")
        return message

    return fail


def table(text, skip=0):
    return pd.read_csv(io.StringIO(text), sep=r"\s+", skiprows=skip)


def test_demo_prints_measured_values_beside_true_ones(run, monkeypatch):
    def smaller(_, areas, layers, **options):
        return whole(100, dict.fromkeys(areas, 400), dict.fromkeys(layers, 100), **options)

    whole = ls.datasets.areas_and_layers
    monkeypatch.setattr(ls.datasets, "areas_and_layers", smaller)
    rows = [line.split() for line in run("demo").out.splitlines()[-4:]]
    assert [row[0] for row in rows] == ["V1", "V2", "V4", "IT"]
    values = np.array([row[1:] for row in rows], float)
    np.testing.assert_allclose(values[:, :4], values[:, 4:], atol=0.02)


@pytest.mark.parametrize("command", ["", "info", "convert", "compare", "contrast", "noise", "demo"])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert capsys.readouterr().out.startswith(f"usage: labeledsim {command}")


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"labeledsim {version('labeledsim')}\n"


def test_info_shows_dims_and_groups(run):
    printed = run("info @x.zarr").out
    assert "(stimulus: 20, trial: 8, neuron: 24)" in printed
    assert "area: V4 (16), IT (8)" in printed


@pytest.mark.parametrize("out", ["result.zarr", "deep/result.nc"])
def test_compare_prints_and_saves_the_librarys_result(run, out):
    printed = run(f"compare @x.zarr @model.zarr --by area --by-other layer --out {out}")
    expected = X.sim.compare(MODEL, by="area", by_other="layer")
    xr.testing.assert_allclose(ls.open(out).drop_vars("status"), expected.drop_vars("status"))
    rows = table(printed.out).set_index(["area", "layer"])
    assert list(rows.index) == [("V4", "b"), ("V4", "a"), ("IT", "b"), ("IT", "a")]
    np.testing.assert_allclose(rows, expected.to_dataframe()[rows.columns], rtol=5e-4)
    assert not printed.err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("@model.zarr @fewer.zarr --join inner", lambda: 1),
        ("@x.zarr @model.zarr --center none", lambda: X.sim.cka(MODEL, center=None)),
        ("@x.zarr @model.zarr --correct all", lambda: X.sim.cka(MODEL, correct=True)),
        (
            "@x.zarr @model.zarr --correct neurons,noise --population-size 30",
            lambda: X.sim.cka(MODEL, correct=["neurons", "noise"], population_size=30),
        ),
        ("@x.zarr @model.zarr --denoised", lambda: X.sim.cka_denoised(MODEL)["cka"]),
        ("@x.zarr @model.zarr --probes 64 --seed 1", lambda: X.sim.cka(MODEL)),
        ("@x.zarr @two.nc --variable-other late", lambda: X.sim.cka(MODEL**2)),
        ("@x.zarr --dim stimulus,trial", lambda: 1),
        ("@model.zarr @gappy.zarr --missing drop_stimuli", lambda: 1),
    ],
)
def test_flags_reach_the_library(run, line, expected):
    found = table(run(f"compare {line}").out)["cka"].item()
    assert found == pytest.approx(float(expected()), rel=5e-4)


@pytest.mark.usefixtures("_any_signal")
def test_compare_gives_each_measure_a_row_with_its_interval(run):
    printed = run("compare @x.zarr @model.zarr --by-other layer --interval --block clip")
    expected = X.sim.compare(MODEL, by_other="layer", interval=True, block="clip").sel(layer="a")
    rows = table(printed.out).set_index(["layer", "measure"]).loc["a"]
    assert list(rows.index) == ["ensd", "cka", "distance", "pr", "pr_other"]
    for measure, row in rows.iterrows():
        wanted = [expected[measure + part] for part in ("", "_stderr", "_low", "_high")]
        np.testing.assert_allclose(row[["value", "stderr", "low", "high"]], wanted, rtol=5e-4)


@pytest.mark.usefixtures("_any_signal")
def test_block_reaches_the_denoised_cka(run):
    found = table(run("compare @x.zarr @model.zarr --denoised --block clip").out)["low"].item()
    assert found == pytest.approx(X.sim.cka_denoised(MODEL, block="clip")["low"].item(), rel=5e-4)
    assert found != pytest.approx(X.sim.cka_denoised(MODEL)["low"].item(), rel=5e-4)


@pytest.mark.parametrize("out", ["result.zarr", "result.nc"])
def test_contrast_prints_the_values_and_the_significant_differences(run, out):
    unrelated = MODEL.copy(data=np.random.default_rng(1).normal(size=MODEL.shape))
    model = MODEL.where(MODEL["layer"] == "a", unrelated)
    ls.save(model, "model.nc")
    line = f"contrast @x.zarr model.nc --by-other layer --subject session --alpha 0.2 --out {out}"
    values, differences = run(line).out.split("\n\n")
    expected = X.sim.contrast(model, by_other="layer", subject="session", alpha=0.2)
    xr.testing.assert_allclose(ls.open(out).drop_vars("status"), expected.drop_vars("status"))

    assert values.startswith("cka by layer, with 80% intervals")
    rows = table(values, 1).set_index("layer")
    assert rows.pop("best").to_dict() == {"b": False, "a": True}
    assert " ".join(rows) == "value stderr low high ceiling_low ceiling_high n_subjects"
    np.testing.assert_allclose(rows, expected[list(rows)].to_dataframe()[list(rows)], rtol=5e-4)

    assert differences.startswith("Differences with p < 0.2")
    ((higher, lower, *numbers),) = table(differences, 1).values
    pair = expected.sel(layer="a", layer_other="b")
    assert (higher, lower) == ("a", "b")
    wanted = [pair[name] for name in ("difference", "difference_stderr", "p_value")]
    np.testing.assert_allclose(numbers, wanted, rtol=5e-4)


def test_predictivity_prints_a_row_for_each_pair_and_saves_each_neuron(run):
    flags = "--by area --by-other layer --n-folds 3 --penalties 1e-9,1,1e9 --seed 2"
    printed = table(run(f"predictivity @x.zarr @model.zarr {flags} --out result.nc").out)
    options = {"n_folds": 3, "penalties": [1e-9, 1, 1e9], "seed": 2}
    expected = X.sim.predictivity(MODEL, by="area", by_other="layer", **options).compute()
    for name in "score", "stderr", "low", "high":
        np.testing.assert_allclose(printed[name], expected[name].values.ravel(), rtol=1e-3)
    np.testing.assert_allclose(ls.open("result.nc")["r2"], expected["r2"], atol=1e-4)


def test_power_law_prints_a_row_for_each_group(run):
    printed = table(run("power-law @x.zarr --by area --out result.nc").out)
    expected = X.sim.power_law(by="area")
    assert printed["area"].tolist() == ["V4", "IT"]
    for name in "exponent", "low", "high", "p_fit", "n_neurons":
        np.testing.assert_allclose(printed[name], expected[name], rtol=1e-3)
    np.testing.assert_allclose(ls.open("result.nc")["moment"], expected["moment"], rtol=1e-4)


def test_contrast_says_when_nothing_differs(run):
    printed = run("contrast @x.zarr --by area --measure pr --alpha 1e-9").out
    assert printed.splitlines()[-1] == "No pair has p < 1e-09, adjusted for all pairs"


@pytest.mark.parametrize(
    "options", [{"across": "area"}, {"measure": "ensd"}, {"block": "clip"}, {"correct": "noise"}]
)
def test_flags_reach_contrast(run, options):
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    run(f"contrast @x.zarr @model.zarr --by area --by-other layer {flags} --out result.nc")
    expected = X.chunk().sim.contrast(MODEL, by="area", by_other="layer", **options)
    xr.testing.assert_allclose(ls.open("result.nc")["p_value"], expected["p_value"], rtol=1e-3)


@pytest.mark.parametrize("command", ["compare --interval", "contrast"])
@pytest.mark.parametrize("sampled", ["auto", "self", "other", "both"])
def test_the_sampled_side_can_be_chosen(run, command, sampled):
    run(f"{command} @model.zarr @x.zarr --by layer --sampled {sampled} --out result.nc")
    assert ls.open("result.nc").attrs["sampled"] == sampled.replace("auto", "other")


def test_subjects_may_have_seen_different_stimuli(run):
    ls.save(X[:16, :, :12], "early.nc")
    ls.save(X[2:, :, 12:], "late.nc")
    both = "early.nc @model.zarr --also late.nc --join outer --missing per_group"
    assert table(run(f"compare {both} --by recording").out)["n_stimuli"].tolist() == [16, 18]

    run(f"contrast {both} --by-other layer --subject recording --out result.nc")
    joined = ls.open(["early.nc", "late.nc"], join="outer")
    expected = joined.sim.contrast(
        MODEL, by_other="layer", subject="recording", missing="per_group"
    )
    assert expected["value"].notnull().all()
    xr.testing.assert_allclose(ls.open("result.nc")["value"], expected["value"])

    ls.save(X[2:17, :, 12:], "short.nc")  # Now no subject has seen the model's last stimulus.
    fewer = run(f"compare {both.replace('late', 'short')} --by recording").out
    assert table(fewer)["n_stimuli"].tolist() == [16, 15]

    shared = run("compare early.nc @model.zarr --also late.nc --join inner").out
    assert table(shared)[["n_stimuli", "n_neurons"]].values.tolist() == [[14, 24]]


def test_a_nan_comes_with_its_reason(run):
    ls.save(MODEL.where(MODEL["layer"] == "a", 1), "constant.nc")
    header, first, second = run("compare constant.nc @x.zarr --by layer").out.splitlines()
    assert (header.split()[-1], second.split()[-1]) == ("status", "ok")
    assert "NaN" in first
    assert "variance" in first


def test_several_keys(run):
    x = X.assign_coords(half=("neuron", np.arange(X.sizes["neuron"]) % 2))
    ls.save(x, "halves.zarr")
    rows = table(run("compare halves.zarr @model.zarr --by area,half").out)
    expected = x.sim.cka(MODEL, by=("area", "half"))
    np.testing.assert_allclose(rows["cka"], expected.values.ravel(), rtol=1e-3)
    rows = table(run("noise halves.zarr --by area,half").out, skip=1).set_index(["area", "half"])
    medians = x.noise.summary()["snr"].to_dataframe().groupby(["area", "half"])["snr"].median()
    np.testing.assert_allclose(rows["snr"], medians[rows.index].round(3))


def test_noise_summary_gives_medians_by_group(run):
    rows = table(run("noise @x.zarr --by area --out summary.nc").out, skip=1).set_index("area")
    expected = X.noise.summary()
    xr.testing.assert_equal(ls.open("summary.nc")["fano"], expected["fano"])
    medians = expected[["reliability", "fano", "snr"]].groupby("area").median().to_dataframe()
    np.testing.assert_allclose(rows[medians.columns], medians.loc[["V4", "IT"]].round(3))
    assert rows["n_neurons"].tolist() == [16, 8]


@pytest.mark.parametrize("analysis", ["summary", "fit --n-draws 19", "coupling"])
def test_padding_is_not_counted(run, analysis):
    ls.save(X.where(X["neuron"] > 0), "padded.zarr")
    printed = run(f"noise padded.zarr --by area --analysis {analysis}").out
    assert table(printed, skip=1).iloc[:, -1].tolist() == [15, 8]


def test_medians_say_what_they_pool_and_how_much_is_nan(run):
    some_silent = X.where(X["neuron"] >= 4, 0)
    ls.save(xr.concat([X, some_silent], "time"), "timed.nc")
    printed = run("noise timed.nc --by area").out
    assert printed.startswith("Medians over time × neuron, leaving out NaN")
    rows = table(printed, skip=1)
    assert (rows["reliability_nan"].tolist(), rows["n_values"].tolist()) == ([3, 1], [32, 16])


@pytest.mark.parametrize(
    ("line", "skip"), [("compare timed.nc", 0), ("noise timed.nc --by time", 1)]
)
def test_labels_are_not_rounded(run, line, skip):
    ls.save(X.expand_dims(time=[1000.125, 1000.1251]), "timed.nc")
    assert table(run(line).out, skip)["time"].tolist() == [1000.125, 1000.1251]


def test_noise_whiten_saves_the_responses(run):
    run("noise @x.zarr --analysis whiten --by area --out whitened.zarr")
    np.testing.assert_allclose(ls.open("whitened.zarr"), X.noise.whiten(by="area"), atol=1e-5)


def test_noise_fit_gives_the_share_of_each_family(run):
    printed = run("noise @x.zarr --analysis fit --at all --families gaussian,poisson").out
    row, fits = (
        table(printed, skip=1).iloc[0],
        X.chunk().noise.fit("all", families=["gaussian", "poisson"]),
    )
    assert row["poisson"] == round(float((fits["best"] == "poisson").mean()), 3)
    assert row["n_fits"] == 20 * 24


@pytest.mark.parametrize("group", [None, "clip"])
def test_noise_alignment(run, group):
    flag = f"--group {group}" if group else ""
    rows = table(run(f"noise @x.zarr --analysis alignment {flag}").out)
    expected = X.noise.alignment(group)
    np.testing.assert_allclose(rows["alignment"], expected["alignment"], rtol=1e-3)
    np.testing.assert_allclose(rows["p_value"], expected["p_value"], rtol=1e-3)


def test_noise_subspaces(run):
    rows = table(run("noise @x.zarr --analysis subspaces --by area --n-draws 9").out)
    expected = X.noise.subspaces(by="area", n_draws=9)[["effect", "p_excess"]].to_dataframe()
    rows = rows.set_index(["area", "subspace"]).loc[expected.index, expected.columns]
    np.testing.assert_allclose(rows, expected, rtol=5e-4)


def test_flags_reach_coupling(run):
    flags = "--n-clusters 3 --split halves --clustering shared"
    run(f"noise @x.zarr --analysis coupling {flags} --out result.nc")
    expected = X.noise.coupling(3, split="halves", clustering="shared")
    np.testing.assert_allclose(ls.open("result.nc")["r2"], expected["r2"])


def test_a_coordinate_is_not_taken_for_a_result(run):
    names = "effect", "alignment", "best", "r2"
    ls.save(X.assign_coords(dict.fromkeys(names, X["session"])), "annotated.nc")
    assert run("noise annotated.nc") == run("noise @x.zarr")


def test_a_group_does_not_displace_a_column(run):
    ls.save(X.rename(area="value"), "rewarded.nc")
    header = run("compare rewarded.nc @model.zarr --by value --interval").out.split()[:3]
    assert header == ["value_label", "measure", "value"]


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_a_csv_file_has_every_digit_and_every_row(run, monkeypatch):
    monkeypatch.setattr("labeledsim.cli.tables._MOST_ROWS", 3)
    line = "compare @x.zarr @model.zarr --by area --by-other layer --out new/t.csv --out result.nc"
    assert "1 more rows" in run(line).out
    rows = pd.read_csv("new/t.csv", index_col=["area", "layer"])
    assert {"cka", "ensd", "status"} <= {*rows}
    expected = ls.open("result.nc").to_dataframe()[rows.columns]
    assert rows.to_dict() == expected.to_dict()


@pytest.mark.parametrize(
    ("line", "skip"),
    [
        ("compare @x.zarr @model.zarr", 0),
        ("compare @x.zarr @model.zarr --interval", 0),
        ("power-law @x.zarr --by session", 0),
        ("noise @x.zarr --by area", 1),
        ("noise @x.zarr --analysis alignment", 0),
    ],
)
def test_a_csv_file_has_the_printed_table(run, line, skip):
    printed = run(f"{line} --out table.csv").out.splitlines()[skip:]
    rows = pd.read_csv("table.csv").drop(columns="status", errors="ignore")
    shown = table("\n".join(" ".join(each.split()[: rows.shape[1]]) for each in printed))
    pd.testing.assert_frame_equal(rows, shown, check_dtype=False, rtol=1e-3, atol=1e-3)


def test_contrast_saves_every_pair_in_a_second_file(run):
    line = "contrast @x.zarr @model.zarr --by session --measure rsa --alpha 0.5"
    run(f"{line} --out c.csv --out c.nc")
    result, pairs = ls.open("c.nc").compute(), pd.read_csv("c_differences.csv")
    np.testing.assert_allclose(pd.read_csv("c.csv")["value"], result["value"])
    assert sorted(map(sorted, pairs[["higher", "lower"]].values)) == [[0, 1], [0, 2], [1, 2]]
    for row in pairs.itertuples():
        pair = result.sel(session=row.higher, session_other=row.lower)
        names = "difference", "difference_stderr", "p_value", "p_uncorrected"
        np.testing.assert_allclose(row[3:7], [pair[name] for name in names])
        assert row.difference > 0
        assert row.significant == (row.p_value < 0.5)


def test_labels_stay_text_in_a_spreadsheet(run):
    formulas = ["=1+1", "+a", "-a", "@a", " =a", "＝a"]
    converted = ["007", "1e5", "2/3", "3a", "SEPT2", "Mar 1", "TRUE", "NA", "'a", ""]
    plain = ["V1", "décodeur", "decoder1", "視覚", 'a,"b"']
    labels = [*formulas, *converted, *plain, "\t=b", "\r=c"]
    ls.save(X[..., : len(labels)].assign_coords({"0=": ("neuron", labels)}), "odd.zarr")
    run("noise odd.zarr --by 0= --out table.csv")
    marked = [f"'{label}" for label in ("0=", *formulas, *converted)]
    assert [row[0] for row in rows_of("table.csv")] == [*marked, *plain, r"'\t=b", r"'\r=c"]
    assert Path("table.csv").read_bytes().startswith(codecs.BOM_UTF8)
    read_back = pd.read_csv("table.csv").iloc[:, 0].str.removeprefix("'")
    assert read_back.tolist()[:-2] == labels[:-2]


def test_no_formula_appears_in_a_spreadsheet_that_splits_at_semicolons(run):
    labels = ["a;=1", "a; +1", 'a;"=1"', "a;;@b", ";-1", "a;'b", "a; b"]
    ls.save(X[..., : len(labels)].assign_coords({"b;=2": ("neuron", labels)}), "odd.zarr")
    run("noise odd.zarr --by b;=2 --out table.csv")
    cells = Path("table.csv").read_bytes().split(b";")[1:]
    assert {cell.strip()[:1] for cell in cells} == {b"'", b"b"}
    read_back = pd.read_csv("table.csv").iloc[:, 0].str.removeprefix("'").str.replace(";'", ";")
    assert read_back.tolist() == labels


def test_numbers_stay_numbers_in_a_spreadsheet_unless_it_would_round_them(run):
    x = MODEL.expand_dims(time=np.float32([-0.1]), id=[7, 10**17 + 1])
    ls.save(x, "numbered.nc")
    run("compare numbered.nc @model.zarr --out table.csv")
    labels = [row[:2] for row in rows_of("table.csv")]
    assert labels == [["time", "id"], ["-0.1", "7"], ["-0.1", "'100000000000000001"]]


@pytest.mark.parametrize("taken", ["t.csv", "t_differences.csv"])
def test_a_csv_file_is_replaced_only_on_request(run, fail, tmp_path, taken):
    line = "contrast @x.zarr @model.zarr --by session --measure rsa --out t.csv"
    Path(taken).mkdir()
    assert "is not a file" in fail(f"{line} --overwrite")
    Path(taken).rmdir()
    Path(taken).write_text("mine")
    computed = []
    with Callback(start=computed.append):
        assert f"{taken} exists. Pass --overwrite" in fail(line)
    fail(f"{line} --overwrite --variable absent")
    assert (computed, Path(taken).read_text()) == ([], "mine")
    run(f"{line} --overwrite")
    assert {each.name: len(rows_of(each)) for each in tmp_path.iterdir()} == {
        "t.csv": 4,
        "t_differences.csv": 4,
    }


CONTROL, SPELLED = "a\x1b[2J\n\r\x9b\u202e", r"a\x1b[2J\n\r\x9b\u202e"


@pytest.fixture(scope="module")
def controls(stores):
    """Another program's store, with control characters in a label, a dim's name and an attr."""
    x = X.assign_coords(area=("neuron", np.array([CONTROL, "b"] * 12, object)))
    x = xr.concat([x, x**2], CONTROL).rename("response").assign_attrs({CONTROL: CONTROL})
    x.to_zarr(stores / "controls.zarr", consolidated=False)
    return str(stores / "controls.zarr")


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(
    "line",
    [
        "info",
        "noise --by area",
        "compare --by area",
        "contrast --by area --measure rsa --across ?",
        "convert --out copy.zarr",
        "compare --by ?_",
        "compare other ?",
    ],
)
def test_control_characters_do_not_reach_the_terminal(controls, capsys, line):
    command, *flags = (word.replace("?", CONTROL) for word in line.split())
    with suppress(SystemExit):
        main([command, controls, *flags])
    printed = "".join(capsys.readouterr())
    assert SPELLED in printed
    assert printed.replace("\n", "").isprintable()
    assert printed.count("[2J") == printed.count(SPELLED)


def test_a_terminal_that_lacks_a_letter_gets_its_code(run, monkeypatch):
    ls.save(MODEL.assign_coords(layer=("neuron", ["視"] * 10)), "named.nc")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
        run("compare named.nc --by layer")
    assert rb"\u8996" in stream.buffer.getvalue()


def test_convert(run):
    assert run("convert @x.zarr --out x.nc").out == "Wrote x.nc: stimulus 20, trial 8, neuron 24\n"
    xr.testing.assert_identical(ls.open("x.nc"), X)

    np.save("x.npy", X.values.T)
    run("convert x.npy --dims neuron,trial,stimulus --out x.zarr")
    np.testing.assert_array_equal(ls.open("x.zarr").transpose(*X.dims), X)

    run("convert @rows.nc --to-trials stimulus --out trials.zarr")
    np.testing.assert_array_equal(ls.open("trials.zarr").isel(trial=1), MODEL + 1)

    run("convert @model.zarr @fewer.zarr --join inner --out joined.zarr")
    assert ls.open("joined.zarr").sizes == {"stimulus": 18, "neuron": 20}

    run("convert @fewer.zarr @model.zarr --join outer --out all.zarr")
    assert ls.open("all.zarr").count("stimulus").values.tolist() == [18] * 10 + [20] * 10


def test_urls(run, tmp_path):
    url = f"memory://{tmp_path.name}/x.zarr"
    run(f'convert @model.zarr --out {url} --storage-options {{"skip_instance_cache":true}}')
    assert table(run(f"compare {url} @model.zarr --storage-options {{}}").out)["cka"].item() == 1


def test_storage_options_reach_a_url_that_follows_a_path(run):
    ls.save(MODEL, "folder/copy.zarr")
    archive = shutil.make_archive("model", "zip", "folder")
    options = json.dumps({"fo": archive}, separators=(",", ":"))
    printed = run(f"convert @model.zarr zip://copy.zarr --storage-options {options} --out b.nc").out
    assert printed.endswith("stimulus 20, neuron 20\n")


def test_convert_counts_the_spikes_of_an_nwb_file(run, fail):
    pynwb = pytest.importorskip("pynwb")
    nwb = pynwb.NWBFile("test", "test", pd.Timestamp("2020", tz="UTC").to_pydatetime())
    nwb.add_unit(spike_times=[0.1, 0.2, 0.9, 1.2, 3.3])
    nwb.add_trial_column("image", "what was shown")
    for start, image in enumerate("abab"):
        nwb.add_trial(start_time=float(start), stop_time=start + 1.0, image=image)
    with pynwb.NWBHDF5IO("session.nwb", "w") as file:
        file.write(nwb)
    run("convert session.nwb --stimulus image --window 0 0.5 --out x.zarr")
    np.testing.assert_array_equal(ls.open("x.zarr").squeeze(), [[2, 0], [1, 1]])
    assert "--stimulus must be one of" in fail("info session.nwb --stimulus picture")
    uneven = fail("info session.nwb --window -0.5 0.5 --bin-size 0.3")
    assert "--window -0.5 0.5 holds" in uneven
    assert "Change --window or --bin-size to" in uneven
    assert "as in --bin-edges 0 0.05 0.2;" in fail("info session.nwb --bin-edges 1 0")
    assert "stops" not in fail("info session.nwb --window 0 1 --bin-edges 0 1")


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("", "required: command"),
        ("compare @x.zarr --join left", "labeledsim compare --help"),
        ("compare @x.zarr --join outer", "Name them with --also"),
        ("compare @model.zarr --also @fewer.zarr", "--join outer"),
        ("compare @x.zarr --block clip", "only with --interval or --denoised"),
        ("compare @x.zarr --interval --probes 64", "not allowed with argument --interval"),
        ("contrast @x.zarr @model.zarr", "Pass --by-other or --by,"),
        ("contrast @x.zarr --by area --alpha 5", "--alpha must lie between"),
        ("contrast @x.zarr --by area --across layer", "--across must name"),
        ("contrast @x.zarr --by area --seed 1", "unrecognized arguments: --seed"),
        ("contrast @x.zarr @model.zarr --by area --measure pr", "--measure pr is of x alone"),
        ("compare absent.zarr", "absent.zarr"),
        ("compare @x.zarr @fewer.zarr", "--join inner"),
        ("compare @x.zarr @gappy.zarr", "--missing drop_neurons"),
        ("compare @x.zarr @gappy.zarr --by-other layer", "--missing per_group"),
        ("convert @model.zarr @fewer.zarr --out all.zarr", "--join outer"),
        ("compare @x.zarr @model.zarr --by-other area", "--by-other area is not"),
        ("compare @x.zarr @two.nc", "with --variable-other."),
        ("compare @two.nc @x.zarr", "with --variable."),
        ("compare @rows.nc @x.zarr", "`labeledsim convert --to-trials stimulus`"),
        ("compare @x.zarr --memory 1kB", "Pass --memory "),
        ("compare @x.zarr --memory lots", "--memory must be"),
        ("compare @x.zarr --variable-other a", "needs a second file"),
        ("compare @x.zarr --seed 1", "only with --probes"),
        ("compare session.nwb", "`labeledsim convert`"),
        ("compare @x.zarr --correct all,noise", "Each of --correct must be"),
        ("convert @rows.nc --to-trials image --out x.nc", "--to-trials image must be"),
        ("noise @model.zarr", "trial"),
        ("noise @x.zarr --analysis fit --n-draws 3", "--n-draws takes whole numbers"),
        ("noise @x.zarr --by region", "--by must be one of"),
        ("noise @x.zarr --at all", "--at is not used by --analysis summary"),
        ("convert @model.zarr @fewer.zarr --out a.zarr", "--by recording --missing per_group"),
        ("compare @x.zarr @four.npy", "(2, 2, 2, 2) with --dims-other."),
        ("compare @x.zarr @model.zarr --dim trial", "or name them all anew with --dims-other."),
        ("compare @x.zarr --feature stimulus", "in both --dim and --feature;"),
        ("compare @x.zarr --by area --sampled both", "'neurons' in --correct,"),
        ("compare @x.zarr --correct all --center none", "stimulus; got --center none."),
        ("compare @x.zarr @model.zarr --correct all --population-size 3", "or leave it out"),
        ("compare @x.zarr @rdm.zarr", "Pass the responses."),
        ("compare @gram.zarr --by layer", "grouped. Pass the responses."),
        ("compare @whitened.zarr --by area", "`labeledsim noise --analysis whiten --by`"),
        ("compare @whitened.zarr --correct all", "--analysis whiten --method diagonal`"),
        ("compare @x.zarr --out memory://a.csv", "Only `labeledsim convert` writes to a URL"),
        ("compare @x.zarr --out a.csv --out ./a.csv", "in one place"),
        ("compare @x.zarr --out a.zarr --out a.zarr/b.csv", "in one place"),
        ("contrast @x.zarr --by area --subject area", "--by and --subject are both"),
        ("contrast @x.zarr --by area --measure rsa --correct noise", "pass --correct none for"),
        ("predictivity @x.zarr @model.zarr --n-folds 50", "predictivity --n-folds`"),
        ("power-law @gram.zarr", "power-law needs the neurons"),
        ("noise @repeat.zarr", "repeats with --dims or"),
        ("noise @residuals.zarr --analysis fit", "Pass --at all."),
        ("noise @x.zarr --dim trial", "--dim names the stimuli"),
        ("noise @x.zarr --analysis alignment --seed 1", "--n-draws and --seed are"),
        ("noise @x.zarr --analysis coupling --memory 100kB", "--clustering shared"),
        ("noise @x.zarr --analysis fit --families mixture", "--families needs one"),
        ("noise @x.zarr --analysis whiten --out a.csv", ".zarr or .nc"),
        ("noise @x.zarr --analysis whiten --method diagonal --by area --out a.nc", "--by out"),
        ("info s3:/bucket/x.zarr", "A URL needs '://'."),
        ("info memory://x.zarr?token=secret", "in --storage-options"),
        ("info @x.zarr --window 0 1", "--window is for NWB"),
        ("info @x.zarr --storage-options {secret", "must be a JSON object"),
    ],
)
def test_a_mistake_gets_one_line_in_terms_of_flags(fail, line, remedy):
    message = fail(line)
    assert remedy in message
    assert "secret" not in message
    assert not re.search(r"\w=|\bls\.|\.sim\.|Python", message)


@pytest.mark.parametrize("line", ["info @table.csv", "compare @x.zarr @unlabelled.zarr"])
def test_a_remedy_that_takes_python_says_so(fail, line):
    assert fail(line).endswith("takes Python, where ls.open reads a store and ls.save writes one.")


@pytest.mark.filterwarnings("default:The dim")
def test_a_warning_names_a_flag_that_mends_it(run):
    (warning,) = run("compare @model.zarr @repeat.zarr").err.splitlines()
    assert re.fullmatch("labeledsim: warning: .* with --dims-other.", warning)
    mended = run("compare @model.zarr @repeat.zarr --dims-other stimulus,trial,neuron")
    assert mended == run("compare @model.zarr @x.zarr")


def test_a_device_that_is_absent(fail):
    pytest.importorskip("torch")
    assert "--device cuda:99" in fail("compare @x.zarr --device cuda:99")


def test_traceback(run, capsys):
    with pytest.raises(SystemExit, match="1"):
        run("info absent\x1b.zarr --traceback")
    first, *_, last = capsys.readouterr().err.splitlines()
    assert first.startswith("Traceback")
    assert re.fullmatch(r"FileNotFoundError: .*absent\\x1b\.zarr\.", last)


def test_paths_and_labels_in_messages_stay_as_typed():
    message = "There is no 'by=1' in /data/by=area/x.zarr. Pass dim=('a', 'b'),\nor center=None."
    assert for_shell(message, ["by", "dim", "center"]) == (
        "There is no 'by=1' in /data/by=area/x.zarr. Pass --dim a,b, or --center none."
    )
    assert for_shell("Use f(g(a)[0], dim=...).", ["dim"]) == "Use f(g(a)[0], dim=...)."
    for labels in "Use 'a by=1'.", "Here none has dim=1 and by='a'. Select one.":
        assert for_shell(labels, ["by", "dim"]) == labels
    assert for_shell("Pass by='cell type'.", ["by"]) == "Pass --by 'cell type'."


@pytest.mark.parametrize(
    "command", ["compare @x.zarr", "contrast @x.zarr --by area", "noise @x.zarr", "convert @x.zarr"]
)
def test_the_output_is_checked_before_anything_is_computed(run, fail, tmp_path, command):
    ls.save(MODEL, "taken.zarr")
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "notes.zarr" / "notes.txt").write_text("mine")
    computed = []
    with Callback(start=computed.append):
        assert "Pass --overwrite to" in fail(f"{command} --out taken.zarr")
        assert "not a store" in fail(f"{command} --out notes.zarr --overwrite")
        assert "must end in" in fail(f"{command} --out result.xlsx")
        assert "notes.txt" in fail(f"{command} --out notes.zarr/notes.txt/result.nc")
    assert not computed
    fail(f"{command} --out taken.zarr --overwrite --variable absent")
    xr.testing.assert_identical(ls.open("taken.zarr"), MODEL)

    run(f"{command} --out taken.zarr --overwrite")
    assert ls.open("taken.zarr").sizes != MODEL.sizes
    assert {path.name for path in tmp_path.iterdir()} == {"taken.zarr", "notes.zarr"}


@pytest.mark.parametrize(
    "command", ["compare", "compare @x.zarr", "contrast @x.zarr --also", "noise", "convert"]
)
def test_an_input_is_never_overwritten(fail, tmp_path, command):
    ls.save(X, "x.zarr")
    (tmp_path / "link.zarr").symlink_to("x.zarr")
    for out in "x.zarr", "./x.zarr/", "link.zarr", "x.zarr/result.nc":
        assert "would alter the input" in fail(f"{command} x.zarr --out {out} --overwrite")
    xr.testing.assert_identical(ls.open("x.zarr"), X)


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("on_cluster", [False, True])
def test_progress_is_shown_on_a_terminal_only(run, request, monkeypatch, terminal, on_cluster):
    monkeypatch.setattr("labeledsim.progress.bar._DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    where = ""
    if on_cluster:
        where = f"--scheduler {request.getfixturevalue('_cluster').scheduler_address}"
    computed_here = []
    with Callback(start=computed_here.append):
        printed = run(f"compare @x.zarr @model.zarr {where}")
    assert bool(computed_here) != on_cluster
    assert table(printed.out)["cka"].item() == pytest.approx(X.sim.cka(MODEL).item(), rel=5e-4)
    assert "Computing" in printed.err if terminal else not printed.err


@pytest.mark.parametrize("out", ["x.zarr", "x.nc"])
def test_converting_and_failing_on_a_watched_cluster(run, client, monkeypatch, capsys, out):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run(f"convert @x.zarr --out {out} --scheduler {client.scheduler.address}")
    xr.testing.assert_identical(ls.open(out), X)
    with pytest.raises(SystemExit, match="1"):
        run(f"compare @gappy.zarr --scheduler {client.scheduler.address}")
    assert "--missing drop_neurons" in capsys.readouterr().err.splitlines()[-1]


def test_a_scheduler_that_does_not_answer(fail):
    with socket.socket() as unheard, dask.config.set({"distributed.comm.timeouts.connect": 0.2}):
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        assert f"--scheduler {address}" in fail(f"compare @x.zarr --scheduler {address}")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe otherwise")
def test_buffered_output_meets_a_closed_pipe_before_python_exits(run, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with suppress(BrokenPipeError), os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        errors, left_to_flush = run("info @x.zarr").err, sys.stdout
    assert (errors, left_to_flush) == ("", None)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe otherwise")
def test_the_result_is_saved_though_the_reader_has_left(stores, tmp_path):
    line = ["compare", stores / "x.zarr", "--out", tmp_path / "result.nc"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "labeledsim", *line], **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(120)) == (b"", 0)
    assert ls.open(tmp_path / "result.nc")["cka"].compute() == pytest.approx(1)
