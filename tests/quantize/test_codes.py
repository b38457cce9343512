from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphmill import InputError, QuantizeConfig
from graphmill.engines.quantize.choice import choose_scheme
from graphmill.engines.quantize.code_features import CodeFeatures, write_decoded
from graphmill.engines.quantize.code_files import merge_codes
from graphmill.engines.quantize.codebooks import BlockEncoder, Codebooks, blocks_of, fit_to_sample
from graphmill.engines.quantize.config import Scheme
from graphmill.engines.quantize.encoding import encode_range
from graphmill.engines.quantize.kernels.bit_packing import pack, unpack
from graphmill.engines.quantize.kmeans import fit_codebook, lloyd
from graphmill.graph.features import DiskFeatures, MemoryFeatures
from graphmill.store.artifacts import Artifact, Draft

SCHEME = Scheme(6, 6, 10, "shared", 1024, False, 10, 10, 0)


def gaussian(rows, width, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, width), np.float32)


def sparse(rows, width, share=0.02):
    return np.abs(gaussian(rows, width)) * (np.random.default_rng(1).random((rows, width)) < share)


def distances(blocks, centroids):
    return ((blocks[:, None].astype(float) - centroids) ** 2).sum(axis=2)


def quantized(folder, x, cuts=(), **settings):
    """The merged codes and the parts' own, for a matrix cut into ranges at `cuts`."""

    def artifact(name, build):
        (folder / name).mkdir()
        return Artifact("codes", "", folder / name, build(Draft(folder / name)))

    np.save(folder / "x.npy", x)
    features = DiskFeatures(folder / "x.npy")
    scheme = choose_scheme(features, QuantizeConfig(**settings))
    books = None if scheme.codebook == "chunk" else fit_to_sample(x, scheme)
    home = books and artifact("books", lambda draft: books.save(draft.path)).path
    parts = [
        artifact(
            f"part{start}",
            lambda draft, rows=(start, stop): encode_range(features, *rows, scheme, books, draft),
        )
        for start, stop in zip((0, *cuts), (*cuts, len(x)), strict=True)
    ]
    alone = [
        artifact(f"alone{i}", lambda draft, part=part: merge_codes([part], home, draft))
        for i, part in enumerate(parts)
    ]
    return artifact("merged", lambda draft: merge_codes(parts, home, draft)), alone


def decoded(codes):
    write_decoded(codes, codes.path.parent / "decoded.npy")
    return np.load(codes.path.parent / "decoded.npy")


@given(st.integers(1, 12), st.integers(1, 40))
def test_packing_equals_numpys_bits(bits, width):
    codes = np.random.default_rng(width).integers(2**bits, size=(5, width)).astype(np.uint16)
    plain = (codes[:, :, None] >> np.arange(bits) & 1).reshape(5, -1)
    np.testing.assert_array_equal(pack(codes, bits), np.packbits(plain, axis=1, bitorder="little"))
    np.testing.assert_array_equal(unpack(pack(codes, bits), bits, width), codes)


@given(
    st.integers(1, 200),
    st.integers(1, 30),
    st.integers(1, 70),
    st.sampled_from([(1, 0), (1, 1e4), (1e25, 0), (1e-20, 0)]),
)
def test_each_block_gets_its_nearest_centroid_at_any_scale(rows, size, count, scaling):
    x, centroids = (
        gaussian(*shape) * scaling[0] + scaling[1] for shape in ((rows, size + 2), (count, size, 1))
    )
    scheme = replace(SCHEME, width=size + 2, block_size=size)
    codes, error = BlockEncoder(Codebooks.of([(centroids, False)]), scheme).encode(x)
    plain = distances(blocks_of(x, size).reshape(-1, size), centroids)
    chosen = plain[np.arange(len(plain)), codes.reshape(-1)]
    np.testing.assert_allclose(chosen, plain.min(axis=1), rtol=1e-4, atol=1e-4 * scaling[0] ** 2)
    rebuilt = centroids[codes].reshape(rows, -1)[:, : size + 2].astype(float)
    assert error == pytest.approx(((rebuilt - x) ** 2).sum(), rel=1e-6, abs=0)


@pytest.mark.parametrize("outlier", [0, 1e4])
def test_rounds_equal_plain_lloyd(outlier):
    """An outlier rules rounding out. It may settle a near tie either way, so those are passed over."""
    compared = 0
    for seed in range(20):
        blocks, margin = gaussian(200, 6, seed), 1
        blocks[-1] += outlier
        ours, plain = blocks[:10].copy(), blocks[:10].astype(float)
        lloyd(blocks, ours, 0, 5, 0)
        for _ in range(5):
            found = distances(blocks, plain)
            owner, margin = found.argmin(axis=1), min(margin, np.diff(np.sort(found)[:, :2]).min())
            means = (blocks[owner == k].sum(0, float) / max(1, sum(owner == k)) for k in range(10))
            plain = np.array([mean if k in owner else plain[k] for k, mean in enumerate(means)])
        if margin > 0.002:
            np.testing.assert_allclose(ours, plain, atol=1e-6, rtol=1e-6)
            compared += 1
    assert compared >= 3


@pytest.mark.parametrize(("repairs", "used"), [(0, 3), (2, 5), (10, 10)])
def test_repair_is_bounded_in_each_round(repairs, used):
    blocks = gaussian(500, 6)
    centroids = np.vstack([blocks[:3], np.full((7, 6), 30, np.float32)])
    assert np.count_nonzero(lloyd(blocks, centroids, 0, 2, repairs)) == used


def test_reduced_mode_counts_zero_within_k():
    centroids, exact = fit_codebook(sparse(5000, 6), replace(SCHEME, reduced=True), ())
    assert (len(centroids), exact, centroids[0].any()) == (10, False, False)


@pytest.mark.parametrize("codebook", ["shared", "position", "chunk"])
@pytest.mark.parametrize(
    "x",
    [
        gaussian(2, 13),
        np.zeros((2100, 16), np.float32),
        np.tile(gaussian(1, 37), (1025, 1)),
        np.repeat(np.float32([*(1 + 2**-23 * np.arange(59)), 9])[:, None], 8, axis=1),
    ],
    ids=["two rows", "all zero", "identical rows, one past a chunk", "nearly equal blocks"],
)
def test_few_distinct_blocks_are_kept_exactly(tmp_path, x, codebook):
    codes, _ = quantized(tmp_path, x, codebook=codebook)
    np.testing.assert_array_equal(decoded(codes), x)
    assert codes.facts["relative_error"] == 0


@pytest.mark.parametrize(
    "settings", [{"codebook": "shared"}, {"codebook": "position"}, {"batch_size": 100}]
)
@pytest.mark.parametrize(
    ("make", "size", "centroids"), [(gaussian, 3, 20), (gaussian, 22, 300), (sparse, 8, 64)]
)
def test_merged_codes_decode_as_their_parts_and_serve_rows_and_means(
    tmp_path, settings, make, size, centroids
):
    x = make(901, 251)
    x[100:200] = 0
    codes, parts = quantized(
        tmp_path, x, (300, 500), block_size=size, centroids=centroids, **settings
    )
    rebuilt = decoded(codes)
    np.testing.assert_array_equal(rebuilt, np.vstack([decoded(part) for part in parts]))
    assert codes.facts["relative_error"] == pytest.approx(
        np.linalg.norm(x - rebuilt) / np.linalg.norm(x), rel=1e-4
    )
    assert codes.facts["relative_error"] < 0.9
    assert not rebuilt[100:200].any()
    if make is sparse:
        assert codes.facts["sparse"]

    rng = np.random.default_rng(0)
    order, rows = rng.permutation(901).astype(np.int32), rng.integers(901, size=80).astype(np.int32)
    features, plain = CodeFeatures(codes, order), MemoryFeatures(rebuilt[order])
    np.testing.assert_array_equal(
        np.vstack([each.copy() for _, each in features.scan(200)]), plain.matrix
    )
    outs = np.zeros((2, 80, 502), np.float32)
    for source, out in zip((features, plain), outs, strict=True):
        source.take(rows, out[:, :251])
        source.mean(np.array([0, 0, 1, 10, 80], np.int32), rows, out, 251)
    np.testing.assert_allclose(*outs, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "ratio"), [(gaussian, 8), (gaussian, 32), (gaussian, 100), (sparse, 60)]
)
def test_a_ratio_is_reached_and_not_wasted(tmp_path, make, ratio):
    x = make(9000, 200)
    codes, _ = quantized(tmp_path, x, ratio=ratio)
    stored = sum(file.stat().st_size for file in codes.path.iterdir())
    assert ratio <= x.nbytes / stored < 1.4 * ratio


def test_a_ratio_out_of_reach_names_the_most(tmp_path):
    with pytest.raises(InputError, match="The most is"):
        quantized(tmp_path, gaussian(50, 10), ratio=32)


@pytest.mark.parametrize(("width", "count"), [(8, 256), (21, 63), (3, 5)])
def test_rounding_finds_the_nearest_centroid_or_one_as_near_even_for_outliers(width, count):
    x, centroids = 50 + gaussian(3000, width), 50 + gaussian(count, width, 1)
    x[::500] *= 1e4
    scheme = replace(SCHEME, width=width, block_size=width, centroids=count)
    encoder = BlockEncoder(Codebooks.of([(centroids, False)]), scheme)
    assert encoder._books[0].radius > 0
    codes, _ = encoder.encode(x)
    found = distances(x, centroids)
    assert (np.take_along_axis(found, codes.astype(int), 1)[:, 0] <= 1.002 * found.min(1)).all()


def test_an_outlier_does_not_blur_the_other_blocks():
    x = gaussian(4000, 6)
    plain = distances(x[1:], fit_codebook(x, SCHEME, (0,))[0]).min(1).mean()
    x[0] = 1e6
    assert distances(x[1:], fit_codebook(x, SCHEME, (0,))[0]).min(1).mean() < 1.1 * plain
