"""Metrics are fed in batches, as in training, and must give PyTorch's values."""

import copy
import pickle

import pytest
import torch
import torchmetrics
from torchmetrics import (
    aggregation,
    audio,
    classification,
    clustering,
    image,
    nominal,
    regression,
    retrieval,
    segmentation,
    shape,
    text,
    wrappers,
)
from torchmetrics.image.fid import FrechetInceptionDistance

from packages.oracle import assert_agrees, normal


def labels(*size, seed, classes=4):
    return normal(*size, classes, seed=seed).argmax(-1)


def binary(seed):
    scores = normal(40, seed=seed)
    return scores.sigmoid(), (scores + normal(40, seed=seed + 9) > 0).long()


def multiclass(seed):
    scores = normal(40, 4, seed=seed)
    return scores, (scores + normal(40, 4, seed=seed + 9)).argmax(1)


def multilabel(seed):
    scores = normal(40, 4, seed=seed)
    return scores.sigmoid(), (scores + normal(40, 4, seed=seed + 9) > 0).long()


def close(*size):
    def draw(seed):
        values = normal(*size, seed=seed)
        return values.sigmoid(), (values + normal(*size, seed=seed + 9) / 2).sigmoid()

    return draw


def categories(seed):
    scores, target = multiclass(seed)
    return scores.argmax(1), target


SENTENCES = ["the cat sat on the mat", "a cat was on a mat", "the cat is on the mat today"]
DATA = {
    "binary": binary,
    "multiclass": multiclass,
    "multilabel": multilabel,
    "categories": categories,
    "numbers": close(40),
    "rows": close(10, 4),
    "images": close(2, 3, 48, 48),
    "sounds": close(2, 2, 600),
    "points": close(2, 9, 3),
    "values": lambda seed: (normal(40, seed=seed),),
    "queries": lambda seed: (*binary(seed), labels(40, seed=seed)),
    "groups": lambda seed: (*binary(seed), labels(40, seed=seed, classes=2)),
    "clusters": lambda seed: (normal(40, 3, seed=seed), labels(40, seed=seed + 9)),
    "masks": lambda seed: (labels(2, 9, 9, seed=seed), labels(2, 9, 9, seed=seed + 9)),
    "tokens": lambda seed: (normal(2, 7, 4, seed=seed), labels(2, 7, seed=seed + 9)),
    "sentences": lambda seed: ([SENTENCES[seed]], [SENTENCES[2]]),
    "translations": lambda seed: ([SENTENCES[seed]], [SENTENCES[1:]]),
}
CASES = []


def add(package, data, names, **options):
    for name in names.split():
        marks = [pytest.mark.quick] if len(CASES) % 4 == 0 else []
        label = "-".join([name, data, *map(str, options.values())])
        CASES.append(pytest.param(package.__name__, name, data, options, id=label, marks=marks))


EVERY_TASK = """Accuracy Precision Recall F1Score Specificity HammingDistance JaccardIndex AUROC ROC
    AveragePrecision PrecisionRecallCurve ConfusionMatrix MatthewsCorrCoef StatScores EER"""
for task, size in (
    ("binary", {}),
    ("multiclass", {"num_classes": 4}),
    ("multilabel", {"num_labels": 4}),
):
    add(classification, task, EVERY_TASK, task=task, **size)
    add(classification, task, "AUROC AveragePrecision", task=task, thresholds=9, **size)
    add(classification, task, "RecallAtFixedPrecision", task=task, min_precision=0.5, **size)
    add(classification, task, "F1Score", task=task, average="weighted", ignore_index=0, **size)
    if task != "multilabel":
        add(classification, task, "CohenKappa CalibrationError HingeLoss", task=task, **size)
add(classification, "multiclass", "MulticlassAccuracy MulticlassRecall", num_classes=4, top_k=2)
add(
    classification,
    "masks",
    "MulticlassAccuracy MulticlassExactMatch",
    num_classes=4,
    multidim_average="samplewise",
)
add(
    classification,
    "multilabel",
    "MultilabelRankingLoss MultilabelCoverageError MultilabelRankingAveragePrecision",
    num_labels=4,
)
add(classification, "groups", "BinaryFairness", num_groups=2)
add(
    regression,
    "numbers",
    """MeanSquaredError MeanAbsoluteError MeanSquaredLogError MeanAbsolutePercentageError R2Score
    ExplainedVariance PearsonCorrCoef SpearmanCorrCoef KendallRankCorrCoef ConcordanceCorrCoef
    LogCoshError RelativeSquaredError TweedieDevianceScore NormalizedRootMeanSquaredError""",
)
add(regression, "rows", "CosineSimilarity KLDivergence JensenShannonDivergence")
add(regression, "rows", "PearsonCorrCoef SpearmanCorrCoef KendallRankCorrCoef", num_outputs=4)
add(aggregation, "values", "MeanMetric SumMetric MaxMetric MinMetric CatMetric RunningMean")
add(
    retrieval,
    "queries",
    """RetrievalMAP RetrievalMRR RetrievalNormalizedDCG RetrievalPrecision RetrievalHitRate
    RetrievalRPrecision RetrievalAUROC RetrievalPrecisionRecallCurve""",
)
add(
    image,
    "images",
    """StructuralSimilarityIndexMeasure UniversalImageQualityIndex SpectralAngleMapper
    ErrorRelativeGlobalDimensionlessSynthesis RootMeanSquaredErrorUsingSlidingWindow
    SpatialCorrelationCoefficient VisualInformationFidelity SpectralDistortionIndex""",
)
add(image, "images", "PeakSignalNoiseRatio", data_range=1.0)
add(image, "images", "MultiScaleStructuralSimilarityIndexMeasure", betas=(0.4, 0.6))
add(audio, "sounds", "SignalNoiseRatio ScaleInvariantSignalDistortionRatio")
add(audio, "sounds", "SignalDistortionRatio", filter_length=16)
add(clustering, "clusters", "CalinskiHarabaszScore DaviesBouldinScore DunnIndex")
add(nominal, "categories", "CramersV TheilsU TschuprowsT", num_classes=4)
add(
    segmentation,
    "masks",
    "MeanIoU DiceScore GeneralizedDiceScore HausdorffDistance",
    num_classes=4,
    input_format="index",
)
add(shape, "points", "ProcrustesDisparity")
add(text, "tokens", "Perplexity")
add(text, "sentences", "WordErrorRate CharErrorRate EditDistance")
add(text, "translations", "BLEUScore CHRFScore TranslationEditRate")


def measure(package, name, data, options):
    metric = getattr(getattr(torchmetrics, package.partition(".")[2]), name)(**options)
    return [metric(*DATA[data](seed)) for seed in range(2)], metric.compute()


@pytest.mark.parametrize("package, name, data, options", CASES)
def test_metric(package, name, data, options):
    assert_agrees(measure, package, name, data, options)


def collect_copy_and_restore():
    def make():
        accuracy, recall = classification.MulticlassAccuracy, classification.MulticlassRecall
        return torchmetrics.MetricCollection(
            {
                "accuracy": accuracy(4),
                "recall": recall(4),
                "area": classification.MulticlassAUROC(4),
                "each": wrappers.ClasswiseWrapper(recall(4, average=None)),
            }
        )

    metrics, restored = make(), make()
    for collection in metrics, restored:
        collection.persistent(True)
    for seed in range(3):
        metrics.update(*multiclass(seed))
    torch.save(metrics.state_dict(), "metrics.pt")
    restored.load_state_dict(torch.load("metrics.pt"))
    copies = metrics, restored, copy.deepcopy(metrics), pickle.loads(pickle.dumps(metrics))
    for collection in copies:
        collection.update(*multiclass(3))
    return [collection.to("cpu").compute() for collection in copies]


def combine_and_differentiate():
    error = regression.MeanSquaredError().set_dtype(torch.float64) ** 0.5
    both = error + 2 * regression.MeanAbsoluteError()
    guess, truth = DATA["images"](0)
    loss = both(guess.requires_grad_(), truth)
    (loss + image.StructuralSimilarityIndexMeasure(data_range=1.0)(guess, truth)).backward()
    return loss, guess.grad


def compare_generated_images():
    features = torch.nn.Flatten()
    features.num_features = 12
    metric = FrechetInceptionDistance(features)
    for seed, is_real in enumerate([True, False]):
        metric.update(normal(30, 3, 2, 2, seed=seed), is_real)
    return metric.compute()


def compare_pairs():
    x, y = DATA["rows"](0)
    names = "cosine_similarity euclidean_distance manhattan_distance minkowski_distance".split()
    return [getattr(torchmetrics.functional, f"pairwise_{name}")(x, y) for name in names]


@pytest.mark.quick
@pytest.mark.parametrize(
    "program",
    [collect_copy_and_restore, combine_and_differentiate, compare_generated_images, compare_pairs],
)
def test_program(program):
    assert_agrees(program)
