import numpy as np

from support.op_draws.dice import PRECISE, draws


def source(d):
    if d.op.endswith(("V3", "Shuffle")):
        return d.tensor([1], "uint64", high=2**62), np.array([2**64 - 2, 7], "uint64"), d.fixed(1)
    return (d.tensor([2], "int64", high=2**30),)


@draws("StatelessShuffle")
def shuffle(d):
    return d.tensor(d.shape(1, 2)), *source(d), {}


@draws("StatelessRandomGammaV3 StatelessRandomPoisson StatelessRandomBinomial")
def stateless_rejection(d):
    parameters = [d.tensor(d.shape(0, 1), *PRECISE, low=0.05, high=d.pick(2, 60))]
    attrs = {} if "Gamma" in d.op else {"dtype": np.dtype("float32")}
    if "Binomial" in d.op:
        parameters = [np.floor(parameters[0] * 3), d.like(parameters[0], low=-0.1, high=1.1)]
    return d.fixed([19, *parameters[0].shape]), *source(d), *parameters, attrs


@draws("FixedUnigramCandidateSampler LearnedUnigramCandidateSampler")
def unigram_candidates(d):
    attrs = {"num_true": 2, "num_sampled": d.int(1, 6), "unique": d.flag(), "range_max": 11, "seed": 3}
    if "Fixed" in d.op:
        attrs |= {"unigrams": d.tensor([10], low=1, high=40).tolist(), "num_reserved_ids": 1, "distortion": 0.75}
    return d.tensor([d.int(0, 4), 2], "int64", low=0, high=10), attrs
