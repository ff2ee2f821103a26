import numpy as np

from support.op_draws.dice import ANY, INDICES, PRECISE, draws


@draws("SpaceToBatchND BatchToSpaceND")
def space_and_batch(d):
    block = d.ints(d.int(1, 3), 1, 3)
    outer, margins, rest = d.ints(len(block), 2, 3), [d.ints(2, 0, 1) for _ in block], d.shape(0, 1)
    if d.op == "BatchToSpaceND":
        shape = [2 * np.prod(block), *outer, *rest]
    else:
        shape = [2, *(n * size - sum(pair) for n, size, pair in zip(outer, block, margins)), *rest]
    return d.tensor(shape, "float32", "int64"), d.fixed(block), d.fixed(margins), {}


@draws("SpaceToDepth DepthToSpace")
def space_and_depth(d):
    size, (batch, height, width, depth) = d.int(2, 3), d.ints(4, 1, 3)
    shape = [batch, height * size, width * size, depth] if d.op[0] == "S" else [batch, height, width, depth * size**2]
    return d.tensor(shape, *ANY), {"block_size": size}


@draws("""ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea ResizeBilinearGrad ResizeBicubicGrad
    ResizeNearestNeighborGrad""")
def resize(d):
    x = d.tensor(
        [d.int(1, 2), *d.ints(2, 1, 11), d.pick(1, 3, 4)], "float32", *["uint8", "float64"] * ("Grad" not in d.op)
    )
    size, mode = d.ints(2, 1, 13), d.pick("align_corners", "half_pixel_centers", None)
    attrs = {mode: True} if mode and (d.op, mode) != ("ResizeArea", "half_pixel_centers") else {}
    if d.op in ("ResizeBilinearGrad", "ResizeBicubicGrad"):
        return x, d.tensor([len(x), *size, x.shape[3]]), attrs
    return x, d.fixed(size), attrs


@draws("ScaleAndTranslate ScaleAndTranslateGrad", slow=True)
def scaling(d):
    x, size = d.tensor([2, *d.ints(2, 1, 14), 3], "float32", *["uint8"] * ("Grad" not in d.op)), d.ints(2, 1, 9)
    kernel = d.pick("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")
    scales = d.pick(np.float32(size) / np.float32(x.shape[1:3]), d.tensor([2], low=0.2, high=2))
    first = (d.tensor([2, *size, 3]), x) if "Grad" in d.op else (x, d.fixed(size))
    return *first, scales, d.tensor([2]) * d.flag(), {"kernel_type": kernel, "antialias": d.flag()}


@draws("ExtractGlimpse ExtractGlimpseV2")
def glimpses(d):
    attrs = {"centered": d.flag(), "normalized": d.flag(), "uniform_noise": False, "noise": "zero"}
    offsets = d.tensor([3, 2]) / (3 if attrs["normalized"] else 1)
    return d.tensor([3, *d.ints(2, 1, 7), 2]), d.fixed(d.ints(2, 1, 6)), offsets, attrs


@draws("DrawBoundingBoxes DrawBoundingBoxesV2")
def outlines(d):
    boxes = np.sort(d.tensor([2, d.int(0, 13), 4], low=-0.3, high=1.3))[..., d.pick([0, 1, 2, 3], [1, 2, 3, 0])]
    colors = [d.tensor([d.int(0, 3), 4])] * ("V2" in d.op)
    return d.tensor([2, *d.ints(2, 1, 12), d.pick(1, 3, 4)]), boxes, *colors, {}


@draws("SampleDistortedBoundingBox StatelessSampleDistortedBoundingBox", slow=True)
def random_crops(d):
    size, boxes = d.tensor([3], *INDICES, low=1, high=300), np.sort(d.tensor([1, d.int(0, 3), 4], low=0, high=1))
    attrs = {"use_image_if_no_bounding_boxes": d.flag(0.8), "area_range": [0.05, d.pick(0.3, 1.0)], "max_attempts": 20}
    if "Stateless" in d.op:
        return size, boxes, d.fixed(d.pick(0.1, 0.9), "float32"), d.tensor([2], "int64", high=99), attrs
    return size, boxes, attrs | {"seed": d.int(1, 99), "min_object_covered": d.pick(0.0, 0.1, 0.9)}


@draws("CropAndResize CropAndResizeGradImage CropAndResizeGradBoxes")
def crop(d):
    image, count, size = d.tensor([2, *d.ints(2, 1, 9), 3]), d.int(0, 4), d.ints(2, 1, 5)
    where = d.tensor([count, 4], low=-0.2, high=1.2), d.indices([count], 2, "int32")
    attrs = {"method": d.pick("bilinear", "nearest")}
    if "Boxes" in d.op:
        return d.tensor([count, *size, 3]), image, *where, {}
    if "Grad" in d.op:
        return d.tensor([count, *size, 3]), *where, d.fixed(image.shape), attrs | {"T": image.dtype}
    return image, *where, d.fixed(size), attrs | {"extrapolation_value": 7.0}


@draws("RGBToHSV HSVToRGB AdjustHue AdjustSaturation AdjustContrastv2")
def colors(d):
    if "HSV" in d.op:
        return d.tensor([*d.shape(), 3], *PRECISE, low=0, high=1), {}
    return d.tensor([*d.shape(2, empty=0), 3], low=0, high=1), d.tensor([], low=-1 if "Hue" in d.op else 0, high=1), {}


@draws("NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps")
def suppression(d):
    count = d.int(0, 25)
    boxes = d.tensor([count, count if "Overlaps" in d.op else 4], low=0, high=1)
    limits = [d.tensor([], low=0, high=0.6), d.tensor([], low=0, high=0.5), np.float32(d.pick(0, 0.4))]
    attrs = {"pad_to_max_output_size": d.flag()} if d.op[-1] in "45" else {}
    scores = d.tensor([count], low=0, high=1).round(d.pick(1, 6))
    return boxes, scores, d.fixed(d.int(0, 12)), *limits[: {"2": 1, "5": 3}.get(d.op[-1], 2)], attrs


@draws("CombinedNonMaxSuppression")
def combined_suppression(d):
    batch, count, classes = d.int(1, 2), d.int(1, 9), d.int(1, 3)
    boxes, scores = d.tensor([batch, count, d.pick(1, classes), 4], low=0, high=1.3), d.tensor([batch, count, classes])
    sizes, limits = [d.fixed(d.int(1, 8)) for _ in range(2)], d.tensor([2], low=0, high=0.6)
    return boxes, scores, *sizes, *limits, {"pad_per_class": d.flag(), "clip_boxes": d.flag()}


@draws("ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def projective(d):
    image = d.tensor([2, *d.ints(2, 1, 7), 2], *PRECISE)
    transforms = d.tensor([d.int(1, 2), 8]) * np.float32([1, 1, 3, 1, 1, 3, 0.01, 0.01])
    attrs = {
        "interpolation": d.pick("NEAREST", "BILINEAR"),
        "fill_mode": d.pick("CONSTANT", "NEAREST", "REFLECT", "WRAP"),
    }
    return image, transforms, d.fixed(d.ints(2, 1, 6)), *[d.tensor([])] * ("V3" in d.op), attrs


@draws("AudioSpectrogram Mfcc")
def audio(d):
    if d.op == "Mfcc":
        attrs = {"filterbank_channel_count": d.int(13, 40), "upper_frequency_limit": d.pick(4000.0, 7600.0)}
        return d.tensor([2, 3, d.pick(129, 257)], low=0), d.fixed(d.pick(16000, 44100)), attrs
    attrs = {"window_size": d.pick(8, 30, 200), "stride": d.int(1, 50), "magnitude_squared": d.flag()}
    return d.tensor([d.int(1, 400), d.int(1, 2)]), attrs
