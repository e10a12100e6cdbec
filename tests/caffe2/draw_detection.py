"""Detection operators."""

import numpy as np
from draws import kind, single


def boxes(d, count, rotated=False, extent=200):
    corners, sizes = d.uniform(-10, extent, count, 2), d.uniform(2, extent / 2, count, 2)
    angles = d.uniform(-100, 100, count, 1) * d.ints(0, 1, count, 1, dtype="float32")
    return np.hstack([corners, sizes, angles] if rotated else [corners, corners + sizes])


def on_images(d, regions, images):
    return np.hstack([np.sort(d.ints(0, images - 1, len(regions), 1, dtype="float32"), 0), regions])


def image_info(d, images):
    return np.hstack([d.uniform(150, 300, images, 2), d.uniform(0.5, 2, images, 1)])


def regression(d):
    low = d.pick(None, -45)
    return {
        "legacy_plus_one": d.flag(),
        "angle_bound_on": d.flag(),
        "angle_bound_lo": low,
        "angle_bound_hi": low and 135,
        "clip_angle_thresh": d.maybe(20.0),
    }


def in_pixels(case):
    case.tolerance["atol"] = 2e-3
    return case


@kind
def bbox_transform(d):
    rotated, images, count = d.flag(), d.int(1, 3), d.pick(0, 1, 20)
    regions = boxes(d, count, rotated)
    regions = regions if images == 1 and d.flag() else on_images(d, regions, images)
    inputs = [regions, d.normal(count, d.int(1, 3) * (5 if rotated else 4)), image_info(d, images)]
    return in_pixels(
        single(
            "BBoxTransform",
            inputs,
            d.int(1, 2),
            rotated=rotated,
            apply_scale=d.flag(),
            weights=d.maybe([10.0, 10.0, 5.0, 5.0]),
            **regression(d),
        )
    )


@kind
def generate_proposals(d):
    rotated, images, anchors, sizes = d.flag(), d.int(1, 3), d.int(1, 4), [d.int(2, 12), d.int(2, 12)]
    deltas = 0.3 * d.normal(images, anchors * (5 if rotated else 4), *sizes)
    inputs = [
        d.uniform(0, 1, images, anchors, *sizes),
        deltas,
        image_info(d, images),
        boxes(d, anchors, rotated, 90),
    ]
    return in_pixels(
        single(
            "GenerateProposals",
            inputs,
            2,
            spatial_scale=d.maybe(0.125),
            pre_nms_topN=d.pick(None, 0, 50),
            post_nms_topN=d.pick(None, 0, 9),
            nms_thresh=d.maybe(0.3),
            min_size=d.pick(None, 0.5, 500.0),
            **regression(d),
        )
    )


@kind
def box_with_nms_limit(d):
    rotated, classes, shares, has_background = d.flag(), d.int(2, 5), d.flag(), d.flag()
    splits = d.ints(0, d.pick(3, 40), d.int(1, 3), dtype=d.pick("float32", "int32"))
    count, box_classes = int(splits.sum()), 1 if shares else classes - (has_background == 0)
    regions = boxes(d, count * box_classes, rotated).reshape(count, box_classes * (5 if rotated else 4))
    return single(
        "BoxWithNMSLimit",
        [d.uniform(0, 1, count, classes), regions, d.maybe(splits)],
        d.pick(3, 4, 6),
        rotated=rotated,
        cls_agnostic_bbox_reg=shares,
        input_boxes_include_bg_cls=has_background,
        output_classes_include_bg_cls=d.flag(),
        score_thresh=d.pick(None, 0.5, 2.0),
        nms=d.maybe(0.1),
        detections_per_im=d.pick(None, 0, 7),
        soft_nms_enabled=d.flag(),
        soft_nms_method=d.maybe("gaussian"),
        soft_nms_sigma=d.maybe(0.2),
        soft_nms_min_score_thres=d.maybe(0.3),
        legacy_plus_one=d.flag(),
    )


@kind
def feature_pyramid(d):
    counts, levels = d.ints(0, 20, d.int(2, 5)).tolist(), d.int(2, 4)
    inputs = [on_images(d, boxes(d, n, extent=900), 2) for n in counts] + [d.uniform(0, 1, n) for n in counts]
    collect = {"rpn_min_level": 3, "rpn_max_level": 2 + len(counts), "rpn_post_nms_topN": d.pick(None, 0, 11)}
    distribute = {
        "roi_min_level": 1,
        "roi_max_level": levels,
        "roi_canonical_scale": d.maybe(100),
        "roi_canonical_level": d.maybe(3),
        "legacy_plus_one": d.flag(),
    }
    return d.pick(
        single("CollectRpnProposals", inputs, **collect),
        single("DistributeFpnProposals", [inputs[0][:, d.int(0, 1) :]], levels + 1, **distribute),
        single("CollectAndDistributeFpnRpnProposals", inputs, levels + 2, **collect, **distribute),
    )


@kind
def region_pooling(d):
    rotated, order, channels = d.flag(), d.pick("NCHW", "NHWC"), d.size()
    regions = on_images(d, boxes(d, d.pick(0, 3, 20), rotated, d.pick(40, 300)), 2)
    args = {"pooled_h": d.int(1, 4), "pooled_w": d.int(1, 4), "spatial_scale": 0.25}
    x = d.normal(*([2, channels, 9, 12] if order == "NCHW" else [2, 9, 12, channels]))
    if not rotated and order == "NCHW" and d.flag():
        return single("RoIPool", [x, regions], 2, **args)
    return single(
        "RoIAlignRotated" if rotated else "RoIAlign",
        [x, regions[:, d.int(0, 1) :]],
        order=order,
        sampling_ratio=d.pick(None, 0, 2),
        aligned=d.flag(),
        **args,
    )


@kind
def keypoints(d):
    count, side = d.int(1, 4), d.int(2, 9)
    return in_pixels(
        single(
            "HeatmapMaxKeypoint",
            [d.normal(count, 3, side, side), boxes(d, count)],
            should_output_softmax=d.flag(),
        )
    )
