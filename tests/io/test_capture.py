import copy
import subprocess
import sys
import tracemalloc
import warnings
from collections import UserDict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tqdm import tqdm

import labeledsim as ls

torch = pytest.importorskip("torch")
nn, data = torch.nn, torch.utils.data
pytestmark = pytest.mark.usefixtures("_repeatable")


@pytest.fixture
def _repeatable():
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.zarr"


@pytest.fixture
def small_buffer(monkeypatch):
    return lambda size: monkeypatch.setattr("labeledsim.io.capture.store._BUFFER_BYTES", size)


@pytest.fixture
def net():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(64, 5),
    )


@pytest.fixture
def images():
    return torch.randn(11, 3, 6, 6)


def layer(x, name):
    return x.values[..., x["layer"].values == name]


def passed(model, batches):
    model = copy.deepcopy(model).eval()
    return torch.cat([model(batch) for batch in batches])


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("buffer", [1, 2500, 2**27])
def test_equals_the_forward_pass(net, images, path, small_buffer, buffer):
    small_buffer(buffer)
    batches, names = images.split([4, 0, 6, 1]), [f"${n}$ é" for n in range(11)]
    x = ls.capture(net, iter(batches), path, layers=["5", "1", "2"], stimulus=names)
    assert x.dims == ("stimulus", "neuron")
    assert x["stimulus"].values.tolist() == names
    assert x["layer"].values.tolist() == ["5"] * 5 + ["1"] * 64 + ["2"] * 64
    assert layer(x, "1").min() < 0  # The ReLU that follows works in place.
    for name in "125":
        assert_array_equal(layer(x, name), passed(net[: int(name) + 1], batches).flatten(1))
    assert [each.name for each in path.parent.iterdir()] == [path.name]


def test_pooling_of_maps(net, images, path):
    layers = {"mean": net[0], "max": "0", "own": nn.Conv2d, "logits": ""}
    pool = {"mean": "mean", "max": "max", "own": lambda maps: maps[:, 0], "logits": "mean"}
    x, maps = ls.capture(net, [images.numpy()], path, layers, pool=pool), net[0](images).numpy()
    assert_close(layer(x, "mean"), maps.mean((2, 3)))
    assert_array_equal(layer(x, "max"), maps.max((2, 3)))
    assert_array_equal(layer(x, "own"), maps[:, 0].reshape(11, -1))
    assert_array_equal(layer(x, "logits"), passed(net, [images]))


@pytest.mark.parametrize(
    ("first", "shape", "over"),
    [
        (lambda: nn.Conv1d(4, 4, 1), (3, 4, 4), 2),
        (lambda: nn.Linear(4, 4), (3, 4, 4), 1),
        (lambda: nn.Linear(4, 4), (3, 4, 4, 4), (1, 2)),
        (lambda: nn.Conv3d(4, 4, 1), (3, 4, 4, 2, 4), (2, 3, 4)),
    ],
)
def test_pooling_keeps_the_channels_where_shapes_do_not_tell(path, first, shape, over):
    model, batch = nn.Sequential(first(), nn.Tanh()), torch.randn(shape)
    assert_close(ls.capture(model, [batch], path, "1", pool="mean"), model(batch).mean(over))


def test_unclear_channels_are_asked_for(path):
    batch = torch.randn(2, 3, 4)
    with pytest.raises(ValueError, match="channel_axis="):
        ls.capture(nn.Tanh(), [batch], path, "", pool="max")
    x = ls.capture(nn.Tanh(), [batch], path, "", pool="max", channel_axis=-1)
    assert_array_equal(x, batch.tanh().amax(1))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.act = nn.Embedding(9, 4), nn.LSTM(4, 6), nn.Tanh()
        self.unused = nn.Linear(1, 1)

    def forward(self, tokens):
        states, _ = self.lstm(self.embed(tokens).transpose(0, 1))
        return {"loss": states.sum(), "last": self.act(2 * self.act(states[-1]))}


def test_sequence_first_tuples_dicts_and_a_module_called_twice(path):
    model, tokens = Reader(), torch.randint(9, (5, 5))
    x = ls.capture(
        model,
        [{"tokens": tokens, "id": list("abcde")}],
        path,
        ["lstm", "act", ""],
        pool="last",
        stimulus="id",
    )
    last = model.lstm(model.embed(tokens.T))[0][-1]
    assert list(dict.fromkeys(x["layer"].values)) == ["lstm", "act:1", "act:2", "(model)"]
    assert_array_equal(x["stimulus"], list("abcde"))
    assert_close(x, torch.cat([last, last.tanh(), *[(2 * last.tanh()).tanh()] * 2], 1))
    with pytest.raises(ValueError, match="another batch size"):
        ls.capture(model, [tokens], path, "embed", overwrite=True)
    with pytest.raises(ValueError, match=r"did not call \['unused'\]"):
        ls.capture(model, [tokens[:2]], path, "*", overwrite=True)


@pytest.mark.parametrize("pool", ["mean", "max", "first", "last"])
def test_padding_changes_nothing_in_a_hugging_face_model(path, pool):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(
        vocab_size=9, n_embd=8, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model, tokens = transformers.GPT2Model(config), torch.randint(1, 9, (3, 8))
    mask = torch.tensor([[1] * 8, [1] * 3 + [0] * 5, [0] * 4 + [1] * 4])
    positions = (mask.cumsum(1) - 1).clamp(0)
    batch = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions, "labels": mask}
    x = ls.capture(model, [transformers.BatchEncoding(batch)], path, "h.*", pool=pool)
    for row, real in enumerate(mask.bool()):
        alone = model.eval()(tokens[row, real][None], output_hidden_states=True).hidden_states[1][0]
        expected = {
            "mean": alone.mean(0),
            "max": alone.amax(0),
            "first": alone[0],
            "last": alone[-1],
        }
        assert_close(layer(x, "h.0")[row], expected[pool])


def test_padding_and_dropout_in_torchs_own_transformer(path):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)
    tokens, padding = torch.randn(2, 5, 4), torch.arange(5) >= torch.tensor([[2], [4]])
    batches = [{"src": tokens, "src_key_padding_mask": padding}]
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls its nested tensors a prototype.
        x = ls.capture(model, batches, path, "layers.1", pool="mean")
    assert_close(x[0], passed(model, [tokens[:1, :2]])[0].mean(0))
    assert_close(x[1], passed(model, [tokens[1:, :4]])[0].mean(0))
    noisy = ls.capture(model, batches, path, "layers.1", pool="mean", trials=2, overwrite=True)
    assert (noisy[:, 0] != noisy[:, 1]).all()


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 6)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1, enable_nested_tensor=False
        )

    def forward(self, tokens):
        embedded, padding = self.embed(tokens), tokens == 0
        self.lstm(nn.utils.rnn.pack_padded_sequence(embedded, (~padding).sum(1), True, False))
        return self.encoder(embedded, src_key_padding_mask=padding)


@pytest.mark.parametrize("pool", ["mean", "last"])
def test_padding_that_the_model_finds_itself(path, pool):
    model, tokens = Tagger().eval(), torch.tensor([[1, 2, 0], [3, 4, 5]])
    x = ls.capture(model, [tokens], path, ["lstm", "encoder"], pool=pool)
    for row, each in enumerate(tokens):
        embedded = model.embed(each[each > 0])
        alone = torch.cat([model.lstm(embedded)[0], model.encoder(embedded)], 1)
        assert_close(x[row], alone.mean(0) if pool == "mean" else alone[-1])


def test_a_mask_in_a_tuple_is_used_or_refused(path):
    class Model(nn.Embedding):
        def forward(self, tokens, attention_mask=None):
            return super().forward(tokens)

    model, tokens = Model(9, 4), torch.tensor([[1, 2, 0], [3, 4, 5]])
    batches = [(tokens, (tokens > 0).long(), torch.tensor([0, 1]))]
    with pytest.raises(ValueError, match=r"padding mask.*\['attention_mask'\]"):
        ls.capture(model, batches, path, "", pool="last")
    x = ls.capture(model, batches, path, "", pool="last", forward=lambda m, b: m(*b[:2]))
    assert_array_equal(x, model.weight[[2, 5]])


def test_a_decoder_has_its_own_padding(path):
    model, (src, tgt) = nn.Transformer(4, 2, 1, 1, 8, batch_first=True), torch.randn(2, 2, 3, 4)
    model.encoder.use_nested_tensor = False
    padding = torch.arange(3) >= torch.tensor([[1], [3]])
    batch = {"src": src, "tgt": tgt, "src_key_padding_mask": padding}
    batch["tgt_key_padding_mask"] = padding.flip(0)
    x = ls.capture(model, [batch], path, "decoder", pool="last")
    assert_close(x, model.eval()(**batch)[[0, 1], [2, 0]])
    with pytest.raises(ValueError, match="encoder's padding or the decoder's"):
        ls.capture(model, [batch], path, "", pool="last", overwrite=True)


def test_time_steps_are_not_taken_for_stimuli(path):
    model = nn.Sequential(nn.Linear(4, 4), nn.TransformerEncoderLayer(4, 2, 8))
    steps_first = torch.randn(5, 3, 4)
    with pytest.raises(ValueError, match="batch_first=False"):
        ls.capture(model, [steps_first], path, "")
    batches = steps_first.transpose(0, 1).split(2)
    x = ls.capture(model, batches, path, "", pool="mean", forward=lambda m, b: m(b.transpose(0, 1)))
    assert_close(x, passed(model, [steps_first]).mean(0))


@pytest.mark.parametrize("mixes", [False, True])
def test_channels_that_may_have_moved_are_asked_for(path, mixes):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.mix = nn.Conv1d(4, 4, 1), nn.Linear(4, 4)

        def forward(self, x):
            tokens = self.conv(x).mT
            return x + self.mix(tokens).mT if mixes else tokens

    model, batch = Block(), torch.randn(3, 4, 4)
    with pytest.raises(ValueError, match="channel_axis="):
        ls.capture(model, [batch], path, "", pool="mean")
    assert_close(ls.capture(model, [batch], path, "conv", pool="mean"), model.conv(batch).mean(2))


def test_a_batch_keeps_its_attributes(path):
    class Encoding(UserDict):
        pixels = property(lambda self: self["pixels"])

    batch = Encoding(pixels=-torch.ones(2, 3))
    x = ls.capture(nn.ReLU(inplace=True), [batch], path, "", forward=lambda m, b: m(b.pixels))
    assert_array_equal(x, np.zeros((2, 3)))
    assert (batch.pixels == -1).all()


def test_loaders(net, images, path):
    dataset, expected = data.TensorDataset(images, torch.arange(11) * 10), passed(net, [images])
    shuffled = data.DataLoader(dataset, 4, shuffle=True)
    x = ls.capture(net, shuffled, path, "5", stimulus=1)
    assert_close(x.sel(stimulus=np.arange(11) * 10), expected)
    with pytest.raises(ValueError, match="shuffles"):
        ls.capture(net, shuffled, path, "5", stimulus=range(11), overwrite=True)
    with pytest.raises(ValueError, match="11 labels, but the batches hold 8"):
        ls.capture(net, data.DataLoader(dataset, 4, drop_last=True), path, "5", stimulus=range(11))


def test_labels_keep_their_type_and_are_checked_first(path):
    batches = iter([torch.ones(3, 2)])
    with pytest.raises(TypeError, match="Cannot save the label"):
        ls.capture(nn.Tanh(), batches, path, "", stimulus=[{1}, {2}, {3}])
    x = ls.capture(nn.Tanh(), batches, path, "", stimulus=["1", 1, path])
    assert x["stimulus"].values.tolist() == ["1", 1, str(path)]


def test_several_inputs_and_a_forward_of_ones_own(path):
    model, left, right = nn.Bilinear(2, 3, 4), torch.randn(5, 2), torch.randn(5, 3)
    assert_array_equal(ls.capture(model, [(left, right, "abcde")], path, ""), model(left, right))
    x = ls.capture(
        model, [(right, left)], path, "", forward=lambda m, b: m(b[1], b[0]), overwrite=True
    )
    assert_array_equal(x, model(left, right))


@pytest.mark.parametrize("buffer", [300, 2**27])
@pytest.mark.parametrize(
    ("dtype", "stored"), [("float16", "float16"), ("bfloat16", "float32"), ("float64", "float64")]
)
def test_precision_is_kept(path, small_buffer, dtype, stored, buffer):
    small_buffer(buffer)
    dtype = getattr(torch, dtype)
    batch = torch.randn(9, 30, dtype=dtype) * (torch.finfo(dtype).max / 8)
    x = ls.capture(nn.Identity(), [batch], path, "")
    assert x.dtype == stored
    assert_array_equal(x, batch.double())


def test_trials_have_dropout_on_and_batch_norm_off(net, images, path, small_buffer):
    small_buffer(25_000)
    loader = data.DataLoader(images, 4)
    weights, state = copy.deepcopy(net.state_dict()), torch.get_rng_state()

    def noisy(seed):
        return ls.capture(
            net, loader, path, ["3", "4"], trials=20, seed=seed, overwrite=True
        ).load()

    x = noisy(0)
    assert torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(weights[name], each) for name, each in net.state_dict().items())
    assert x.dims == ("stimulus", "trial", "neuron")
    before, after = layer(x, "3"), layer(x, "4")
    assert (before == passed(net[:4], loader).numpy()[:, None]).all()
    assert_close(after[after > 0], before[after > 0] / 0.75)
    assert np.mean(after[before > 0] == 0) == pytest.approx(0.25, abs=0.02)
    assert len(np.unique(after[0], axis=0)) > 15
    assert x.identical(noisy(0))
    assert not x.equals(noisy(1))


def test_functional_dropout_in_place_spares_the_batch(path):
    class Model(nn.Module):
        def forward(self, x):
            return nn.functional.dropout(x, 0.5, self.training, inplace=True)

    batch = torch.ones(4, 50)
    assert_array_equal(np.unique(ls.capture(Model(), [batch], path, "", trials=5)), [0, 2])
    assert (batch == 1).all()


def thinned(x, training):
    return nn.functional.dropout(x, 0.5, training)


def test_dropout_is_found_wherever_forward_calls_it(path):
    class Base(nn.Module):
        @torch.no_grad()
        def forward(self, x):
            return self.halves(x)

        def halves(self, x):
            return torch.cat([thinned(half, self.training) for half in x.chunk(2)])

    class Model(Base):
        def forward(self, x):
            return super().forward(x)

    model = nn.Sequential(Model(), nn.Dropout())
    x = ls.capture(model, [torch.ones(4, 50)], path, "0", trials=3)
    assert_array_equal(np.unique(x), [0, 2])


def test_a_model_that_learns_with_dropout_on_is_refused_and_restored(path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.drop = nn.Dropout()
            self.register_buffer("mean", torch.zeros(3))

        def forward(self, x):
            if self.training:
                self.mean.lerp_(x.mean(0), 0.1)
            return self.drop(x - self.mean)

    model = Model()
    with pytest.raises(ValueError, match=r"update \['Model.mean'\]"):
        ls.capture(model, [torch.ones(4, 3)], path, "", trials=2)
    assert not model.mean.any()
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failure_leaves_model_and_store_as_they_were(net, images, path, small_buffer, error):
    old = ls.capture(net, [images], path, "5").load()
    net[1].eval()
    small_buffer(1)
    calls, state = iter(range(5, -1, -1)), torch.get_rng_state()

    def fail_later(*_):
        if not next(calls):
            raise error

    own = net[5].register_forward_hook(fail_later)
    with pytest.raises(error):
        ls.capture(net, images.split(2), path, "*", trials=2, overwrite=True)
    assert [each.training for each in net.modules()] == [True, True, False, *[True] * 4]
    assert [key for each in net.modules() for key in each._forward_hooks] == [own.id]
    assert torch.equal(state, torch.get_rng_state())
    assert ls.open(path).identical(old)
    assert list(path.parent.iterdir()) == [path]


def test_a_killed_capture_leaves_no_store(path):
    script = """
import sys, torch, labeledsim as ls
from labeledsim.io.capture import store as capture_store
capture_store._BUFFER_BYTES = 100
def batches():
    yield from torch.ones(20, 8).split(4)
    print("midway", flush=True)
    sys.stdin.read()
ls.capture(torch.nn.Linear(8, 8), batches(), sys.argv[1], layers="")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path], text=True, **pipes) as process:
        assert process.stdout.readline() == "midway\n"
        process.kill()
    with pytest.raises(FileNotFoundError):
        ls.open(path)
    (written,) = path.parent.glob(".*.partial/*")
    assert any(written.glob("response/c/*/*"))
    with pytest.raises(OSError, match="incomplete"):
        ls.open(written.rename(path))


def test_silent_chunks_are_written_and_checked(path, small_buffer):
    small_buffer(64)
    assert not ls.capture(nn.ReLU(), [-torch.ones(7, 8)], path, "").values.any()
    chunk = path / "response" / "c" / "3" / "0"
    chunk.write_bytes(b"\1" + chunk.read_bytes()[1:])
    with pytest.raises(OSError, match="corrupt"):
        ls.open(path).load()


def test_memory_is_flat_and_the_engine_reads_the_store_once(path, small_buffer):
    small_buffer(2**21)
    peaks = []
    for n_batches in (8, 48):
        batches = (torch.randn(16, 2**14) for _ in range(n_batches))
        tracemalloc.start()
        x = ls.capture(nn.Sequential(nn.ReLU(), nn.Tanh()), batches, path, "0", overwrite=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < x.nbytes / 20
    assert x.sim.plan(by="layer", memory="1GB").passes == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": len}, "torch.nn.Module"),
        ({"path": "model.nc"}, "end in .zarr"),
        ({"layers": ["conv"]}, "no layer 'conv'.*'0'"),
        ({"layers": []}, "layers is empty"),
        ({"layers": {"all": "*"}}, "needs one module"),
        ({"pool": "avg"}, "pool must be one of"),
        ({"pool": {"7": "mean"}}, "pool names"),
        ({"pool": lambda maps: maps[0]}, "4 rows.*batch of 2"),
        ({"pool": lambda maps: None}, "no real tensor"),
        ({"pool": "mean", "channel_axis": 0}, "does not fit"),
        ({"trials": 0}, "trials takes whole numbers"),
        ({"coords": {"step": [1, 2]}}, "one number or text"),
        ({"trials": 2}, "no dropout"),
        ({"stimulus": ["a"]}, "1 labels, but the batches hold more"),
        ({"stimulus": list("abc")}, "3 labels, but the batches hold 2"),
        ({"stimulus": "id"}, "not in the batch"),
        ({"batches": []}, "batches is empty"),
        ({"batches": np.ones((2, 3, 6, 6))}, "must yield batches"),
        ({"batches": [np.ones((2, 3, 4, 6), "f4"), np.ones((2, 3, 6, 4), "f4")]}, "one size"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(net, images, path, changes, message):
    call = {"model": net[:2], "batches": [images[:2]], "path": path, "layers": "0"} | changes
    with pytest.raises((ValueError, TypeError), match=message):
        ls.capture(**call)
    assert not list(path.parent.iterdir())


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(ROWS)


ROWS = torch.arange(12.0).reshape(6, 2)


def in_pairs(sampler):
    return data.BatchSampler(sampler(ROWS), 2, drop_last=False)


def largest_first(items):
    items.sort(key=lambda item: -item[0])
    return torch.stack(items), torch.ones(len(items))


def large_ones_first(items):
    return torch.stack(sorted(items, key=lambda item: item[0] < 8))


def with_noise(items):
    return torch.stack(items), torch.rand(len(items))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("loader", "doubt"),
    [
        (lambda: data.DataLoader(ROWS, 2, num_workers=2, in_order=False), "in_order=False"),
        (lambda: data.DataLoader(Stream(), 2, num_workers=2), "Several workers"),
        (
            lambda: data.DataLoader(ROWS, None, sampler=in_pairs(data.RandomSampler)),
            "RandomSampler",
        ),
        (
            lambda: data.DataLoader(ROWS, batch_sampler=in_pairs(data.RandomSampler)),
            "RandomSampler",
        ),
        (lambda: data.DataLoader(ROWS, batch_sampler=[[0, 1, 5], [2, 3, 4]]), "its list"),
        (lambda: data.DataLoader(ROWS, 2, sampler=iter(range(6))), "its range_iterator"),
        (lambda: iter(data.DataLoader(ROWS, 2, shuffle=True)), "iterator over a DataLoader"),
        (lambda: tqdm(data.DataLoader(ROWS, 2, shuffle=True), disable=True), "shuffles"),
        (lambda: (each for each in data.DataLoader(ROWS, 2, shuffle=True)), "a generator"),
        (lambda: map(torch.clone, data.DataLoader(ROWS, 2, shuffle=True)), "a map"),
        (lambda: data.DataLoader(ROWS, 3, collate_fn=largest_first), "collate_fn"),
        (lambda: data.DataLoader(ROWS, 3, collate_fn=large_ones_first), "collate_fn"),
        (lambda: tqdm(data.DataLoader(ROWS, 3, collate_fn=largest_first), disable=True), "collate"),
        (lambda: data.DataLoader(ROWS, 3, collate_fn=with_noise), None),
        (lambda: data.DataLoader(ROWS, 3, collate_fn=torch.stack, num_workers=1), None),
        (lambda: data.DataLoader(ROWS, 3, collate_fn=np.stack), None),
        (lambda: data.DataLoader(Stream(), 2), None),
        (lambda: data.DataLoader(ROWS, None, sampler=in_pairs(data.SequentialSampler)), None),
        (lambda: data.DataLoader(ROWS, batch_sampler=[[0, 1], [2, 3, 4, 5]]), None),
    ],
)
def test_listed_labels_need_an_order_that_is_known(path, loader, doubt):
    if doubt is None:
        assert_array_equal(ls.capture(nn.Identity(), loader(), path, "", stimulus=range(6)), ROWS)
        return
    with pytest.raises(ValueError, match=f"{doubt}.*labels in the batches"):
        ls.capture(nn.Identity(), loader(), path, "", stimulus=range(6))


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["whole", "in place", "a part"])
def test_a_compiled_model_that_has_run(path, how):
    inner, batch = nn.Sequential(nn.Linear(4, 3), nn.ReLU()), torch.randn(5, 4)
    model = nn.Sequential(torch.compile(inner, backend="eager") if how == "a part" else inner)
    if how == "in place":
        model.compile(backend="eager")
    elif how == "whole":
        model = torch.compile(model, backend="eager")
    model.eval()(batch)
    x = ls.capture(model, [batch], path, inner[0] if how == "a part" else "0.0")
    assert_array_equal(x, inner[0](batch))


def test_weights_on_the_meta_device(path):
    real, batch = nn.Linear(4, 3, bias=False), torch.randn(5, 4)
    model = nn.Sequential(nn.Linear(4, 3, bias=False, device="meta"), nn.Linear(3, 2))
    with pytest.raises(ValueError, match="weights of '0' are on the device 'meta'"):
        ls.capture(model, [batch], path, "1")
    model[0].forward = real.forward  # As Accelerate offloads them.
    assert_array_equal(ls.capture(model, [batch], path, "1"), model[1](real(batch)))


def test_a_model_may_be_annotated_with_types_that_were_not_imported(path):
    class Annotated(nn.Module):
        def forward(self, rows: Absent):  # noqa: F821
            return rows

    assert_array_equal(ls.capture(Annotated(), [{"rows": ROWS}], path, ""), ROWS)
