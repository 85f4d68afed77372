"""Small jobs of torchvision and timm, which download nothing."""

import tempfile

import torch

from job_support import digest, fill, job, normal, picture


@job
def vision_boxes():
    from torchvision import ops, tv_tensors
    from torchvision.transforms import v2

    corners = [[100.0, 60, 220, 180], [104, 64, 224, 178], [10, 10, 90, 70], [200, 100, 300, 230]]
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(240, 320))
    transform = v2.Compose(
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.RandomHorizontalFlip(p=1), v2.Resize((120, 160))]
    )
    image, boxes = transform(picture(), boxes)
    keep = ops.nms(boxes, torch.tensor([0.8, 0.9, 0.3, 0.6]), iou_threshold=0.5)
    crops = ops.roi_align(image[None], [boxes[keep]], output_size=4, sampling_ratio=2, aligned=True)
    iou = ops.box_iou(boxes, boxes)[0]
    return {"boxes": boxes.tolist(), "keep": keep.tolist(), "iou": iou.tolist(), "crops": digest(crops)}


@job
def region_operators():
    from torchvision import ops

    x = normal(2, 12, 10, 14).requires_grad_()
    rois = torch.tensor([[0, 1.5, 2, 20, 17], [1, -6, -5, 9, 8.2], [1, 11, 7, 40, 31], [0, 5, 5, 5.4, 5.6]])
    offset, mask, weight = (normal(*shape).requires_grad_() for shape in [(2, 24, 6, 12), (2, 12, 6, 12), (4, 6, 3, 2)])
    outputs = {
        "align": ops.roi_align(x, rois, (3, 2), 0.5),
        "aligned": ops.roi_align(x, rois, 3, 0.5, sampling_ratio=2, aligned=True),
        "pool": ops.roi_pool(x, rois, (3, 2), 0.5),
        "ps_align": ops.ps_roi_align(x, rois, (3, 2), 0.5),
        "ps_pool": ops.ps_roi_pool(x, rois[[0, 3]], (3, 2), 0.5),
        "deform": ops.deform_conv2d(x, offset, weight, normal(4), (2, 1), (2, 0), (1, 2), mask),
    }
    results = {}
    for name, output in outputs.items():
        inputs = [x, offset, mask, weight] if name == "deform" else [x]
        gradients = torch.autograd.grad(output, inputs, normal(*output.shape))
        results[name] = [[digest(y), (y * normal(*y.shape, seed=1)).sum().item()] for y in (output, *gradients)]
    return results


@job
def detector():
    from torchvision.models import detection

    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=3, min_size=96, rpn_post_nms_top_n_test=20, box_detections_per_img=3
    )
    with torch.no_grad():
        (found,) = fill(model).eval()([normal(3, 96, 128).sigmoid()])
    return {key: value.tolist() for key, value in found.items()}


@job
def image_transforms():
    from torchvision import transforms
    from torchvision.transforms.v2 import functional

    x = transforms.ToTensor()(picture().resize((40, 30)))
    outputs = {
        "resized": functional.resize(x, [12, 17]),
        "bytes": functional.resize(functional.pil_to_tensor(picture()), [50, 60], interpolation=3),
        "rotated": functional.rotate(x, 30, transforms.InterpolationMode.BILINEAR),
        "hue": functional.adjust_hue(x, 0.2),
        "blurred": functional.gaussian_blur(x, [5, 5]),
        "equalized": functional.equalize(x),
        "sharp": functional.adjust_sharpness(x, 2.0),
    }
    return {name: digest(output) for name, output in outputs.items()}


@job
def image_files():
    from torchvision import datasets, io, transforms, utils

    with tempfile.TemporaryDirectory() as folder:
        picture().save(f"{folder}/a.jpg")
        utils.save_image(normal(4, 3, 8, 8).sigmoid(), f"{folder}/b.png", nrow=2)
        photo, grid = io.decode_image(f"{folder}/a.jpg"), io.decode_image(f"{folder}/b.png", mode="RGB_ALPHA")
    fake = datasets.FakeData(
        6, (3, 16, 16), transform=transforms.Compose([transforms.RandomCrop(8), transforms.ToTensor()])
    )
    batches = torch.utils.data.DataLoader(fake, batch_size=4, num_workers=1)
    return {
        "photo": digest(photo),
        "grid": digest(grid),
        "kept": torch.equal(io.decode_png(io.encode_png(photo)), photo),
        "batches": [[list(x.shape), list(y.shape)] for x, y in batches],
    }


@job
def whole_model():
    from torchvision import models

    model = fill(models.mobilenet_v3_small(num_classes=5)).eval()
    with tempfile.TemporaryDirectory() as folder:
        torch.save(model, f"{folder}/model.pt")
        loaded = torch.load(f"{folder}/model.pt", weights_only=False)
    return {"output": digest(loaded(normal(1, 3, 32, 32))), "keys": len(loaded.state_dict())}


@job
def timm_training():
    import timm
    import timm.optim
    import timm.utils

    model = fill(timm.create_model("test_resnet", num_classes=4))
    average, x, results = timm.utils.ModelEmaV3(model, decay=0.5), normal(4, 3, 32, 32), {}
    for name in ("lamb", "nadamw", "adabelief"):
        optimizer = timm.optim.create_optimizer_v2(model, name, lr=1e-3, weight_decay=0.01, eps=1e-3)
        loss = torch.nn.functional.cross_entropy(model(x), torch.arange(4), label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        average.update(model)
        results[name] = loss.item()
    features = fill(timm.create_model("test_convnext", features_only=True))(x)
    return results | {"average": digest(average.module(x)), "features": [digest(each) for each in features]}
