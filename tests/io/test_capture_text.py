"""Tiny random language models, against each input run alone."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import labeledsim as ls

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 12,
}
TEXT = {"vocab_size": 30, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
DECODER = SIZES | TEXT | {"num_key_value_heads": 2, "head_dim": 4}
XLNET = TEXT | {"d_model": 8, "n_layer": 1, "n_head": 2, "d_inner": 12, "initializer_range": 0.3}
BART = {f"{part}_{name}": 2 for part in ("encoder", "decoder") for name in ("layers", "ffn_dim")}
MODELS = {
    "GPT2": (TEXT | {"n_embd": 8, "n_layer": 1, "n_head": 2}, "h.0"),
    "Bert": (SIZES | TEXT, "encoder.layer.0"),
    "Roberta": (SIZES | TEXT, "encoder.layer.0"),
    "Llama": (DECODER, "layers.0"),
    "Qwen3": (DECODER, "layers.0.self_attn.q_norm"),
    "XLNet": (XLNET, "layer.0"),
    "CLIP": (
        {"text_config": SIZES | TEXT, "vision_config": SIZES | {"image_size": 4, "patch_size": 2}},
        "text_model.encoder.layers.0",
    ),
    "Bart": (TEXT | BART | {"d_model": 16}, "encoder.layers.0"),
}
POOLS = {
    "mean": lambda tokens: tokens.flatten(0, -2).mean(0, keepdim=True),
    "max": lambda tokens: tokens.flatten(0, -2).amax(0, keepdim=True),
    "first": lambda tokens: tokens.flatten(0, -2)[:1],
    "last": lambda tokens: tokens.flatten(0, -2)[-1:],
    "tokens": lambda tokens: tokens.flatten(1),
}
# The first batch has as many rows as tokens, which is also the number of CLIP's image tokens.
LENGTHS = [5, 2, 4, 1, 3, 8, 3]
TEXTS = [torch.tensor(np.random.default_rng(at).integers(3, 30, n)) for at, n in enumerate(LENGTHS)]
IMAGES = torch.tensor(np.random.default_rng(0).normal(size=(7, 3, 4, 4))).float()


@cache
def tiny(name, head="Model", seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        config = getattr(transformers, f"{name}Config")(**MODELS[name][0])
        return getattr(transformers, name + head)(config).eval()


def batch_of(name, rows, side="right", texts=TEXTS):
    ids = torch.nn.utils.rnn.pad_sequence([texts[row] for row in rows], True, padding_side=side)
    images = {"pixel_values": IMAGES[list(rows)]} if name == "CLIP" else {}
    return {"input_ids": ids, "attention_mask": (ids > 0).long()} | images


def batches_of(name, side):
    return [batch_of(name, range(5), side), batch_of(name, [5, 6], side)]


@torch.no_grad()
def alone(name, layer):
    """Each text's token × … outputs, from a pass of its own."""
    outputs = []
    module = tiny(name).get_submodule(layer)
    with module.register_forward_hook(lambda _, __, out: outputs.append(out)):
        for row in range(len(TEXTS)):
            tiny(name)(**batch_of(name, [row]))
    tensors = [each[0] if isinstance(each, tuple) else each for each in outputs]
    return [each[:, 0] if name == "XLNet" else each[0] for each in tensors]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.zarr"


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", [name for name in MODELS if name != "Bart"])
def test_an_input_gives_what_it_gives_alone(name, side, path):
    layer, pools = MODELS[name][1], ["mean", "max", "first", "last"]
    outputs, call = alone(name, layer), (tiny(name), batches_of(name, side), path)
    axis = -1 if name == "Qwen3" else None
    layers, pool = dict.fromkeys(pools, layer), {each: each for each in pools}
    x = ls.capture(*call, layers, pool=pool, channel_axis=axis)
    assert_close(x, torch.cat([torch.cat(list(map(POOLS[p], outputs))) for p in pools], 1))
    tokens = ls.capture(*call, layer, pool="tokens", overwrite=True)
    assert_close(tokens, torch.cat(list(map(POOLS["tokens"], outputs))))
    assert_array_equal(tokens["sequence"], np.repeat(range(7), LENGTHS))
    assert_array_equal(tokens["position"], np.concatenate(list(map(range, LENGTHS))))


def test_positions_are_right_however_the_model_is_called(path):
    outputs = alone("CLIP", layer := MODELS["CLIP"][1])
    batches = [(each["input_ids"], each["attention_mask"]) for each in batches_of("CLIP", "left")]
    x = ls.capture(
        tiny("CLIP"), batches, path, layer, forward=lambda m, b: m.text_model(*b), pool="last"
    )
    assert_close(x, torch.stack([each[-1] for each in outputs]))
    outputs, call = alone("GPT2", "h.0"), (tiny("GPT2"), batches_of("GPT2", "left"), path, "h.0")
    x = ls.capture(*call, pool=lambda states: states[:, -1], overwrite=True)
    assert_close(x, torch.stack([each[-1] for each in outputs]))


def test_the_mask_of_a_text_is_not_for_its_image(path):
    layer = "vision_model.encoder.layers.0"
    x = ls.capture(tiny("CLIP"), batches_of("CLIP", "right"), path, layer, pool="mean")
    assert_close(x, torch.stack(alone("CLIP", layer)).mean(1))


@pytest.mark.parametrize(
    "options", [{"pool": "mean", "trials": 2}, {"pool": lambda out: out[:, -1:]}]
)
@pytest.mark.parametrize(
    ("name", "head", "layer", "side"),
    [
        ("Bert", "Model", "pooler", "left"),
        ("Bart", "Model", "encoder.layers.0", "left"),
        ("XLNet", "ForSequenceClassification", "sequence_summary", "right"),
    ],
)
def test_a_layer_that_padding_changes_is_refused(name, head, layer, side, options, path):
    def captured(side):
        batches = [batch_of(name, range(7), side)]
        return ls.capture(tiny(name, head), batches, path, layer, **options)

    with pytest.raises(ValueError, match=f"Padding on the {side} changes what layer '{layer}'"):
        captured(side)
    assert len(captured("left" if side == "right" else "right")) == 7


def test_tokens_that_cannot_be_told_are_refused(path):
    as_many_as_heads = [batch_of("Qwen3", [1, 3])]
    for model, batches, layers, pool, message in [
        ("Qwen3", as_many_as_heads, MODELS["Qwen3"][1], "mean", "which axis has the tokens"),
        ("Bert", [batch_of("Bert", [0])], "pooler", "tokens", "which axis has the tokens"),
        ("Bert", [], ["encoder", "pooler"], {"encoder": "tokens"}, "all layers or for none"),
        ("CLIP", batches_of("CLIP", "right"), "*.encoder", "tokens", "different numbers of tokens"),
    ]:
        with pytest.raises(ValueError, match=message):
            ls.capture(tiny(model), batches, path, layers, pool=pool, channel_axis=-1)


def test_tokens_are_matched_by_label_and_have_error_bars(tmp_path):
    rng = np.random.default_rng(0)
    texts = [torch.tensor(rng.integers(3, 30, n)) for n in rng.integers(4, 12, 40)]

    def captured(name, order, side):
        batches = [
            batch_of(name, rows, side, texts) | {"id": [f"text{row}" for row in rows]}
            for rows in np.split(order, 4)
        ]
        path = tmp_path / f"{name}-{side}.zarr"
        return ls.capture(tiny(name), batches, path, MODELS[name][1], pool="tokens", stimulus="id")

    x = captured("GPT2", np.arange(40), "right")
    assert x.sim.cka(captured("GPT2", rng.permutation(40), "left")).compute() == pytest.approx(1)
    y = captured("Bert", rng.permutation(40), "left")
    result = x.sim.compare(y, correct="stimuli", interval=True, block="sequence").compute()
    plain = [ls.from_array(each.sel(stimulus=x["stimulus"]).values) for each in (x, y)]
    plain[0].coords["text"] = "stimulus", x["sequence"].values
    expected = plain[0].sim.compare(plain[1], correct="stimuli", interval=True, block="text")
    assert_close(
        result[["cka", "cka_stderr"]].to_array(), expected[["cka", "cka_stderr"]].to_array()
    )


def test_many_tokens_take_flat_memory_and_the_neuron_route(tmp_path, monkeypatch):
    monkeypatch.setattr("labeledsim.io.capture.store._BUFFER_BYTES", 2**22)
    table = torch.tensor(np.random.default_rng(0).normal(size=(30, 192))).float()
    ids = torch.tensor(np.random.default_rng(1).integers(0, 30, (1000, 100)))

    def captured(width):
        model = torch.nn.Embedding.from_pretrained(table[:, :width])
        return ls.capture(model, ids.split(20), tmp_path / f"{width}.zarr", "", pool="tokens")

    y = captured(16)
    tracemalloc.start()
    x = captured(192)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.shape == (100_000, 192)
    assert peak < x.nbytes / 2
    assert x.sim.plan(y).route == "neuron"
    shares = np.bincount(ids.ravel()) / ids.numel()
    covariance = np.cov(table.numpy().T, aweights=shares, bias=True)
    norms = [np.linalg.norm(covariance[:a, :b]) for a, b in [(192, 16), (192, 192), (16, 16)]]
    assert_close(x.sim.cka(y), norms[0] ** 2 / (norms[1] * norms[2]))


def test_checkpoints_open_as_one_array(tmp_path):
    paths, batches = [tmp_path / f"{step}.zarr" for step in (0, 500)], batches_of("GPT2", "right")
    parts = [
        ls.capture(
            tiny("GPT2", seed=step),
            batches,
            path,
            ["wte", "h.0"],
            pool="tokens",
            coords={"step": step},
        )
        for step, path in zip((0, 500), paths, strict=True)
    ]
    x = ls.open(paths)
    assert_array_equal(x, np.hstack(parts))
    assert_array_equal(x["step"], [0] * 16 + [500] * 16)
    assert x.attrs["made_by"] == "capture"
    last = parts[1].isel(neuron=slice(8, None))
    cka = x.sim.cka(last, by=("step", "layer")).compute()
    assert_close(cka.sel(step=500, layer="h.0"), 1)
    assert_close(cka.sel(step=0), parts[0].sim.cka(last, by="layer"))
    xr.testing.assert_equal(
        x["stimulus"].reset_coords(drop=True), parts[0]["stimulus"].reset_coords(drop=True)
    )
