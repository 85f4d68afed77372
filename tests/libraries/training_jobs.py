"""Small jobs of the libraries that train, which download nothing."""

import tempfile

import torch
from torch import nn

from job_support import digest, fill, job, normal


@job
def lightning_fit():
    import lightning
    from torchmetrics.classification import MulticlassAccuracy, MulticlassAUROC

    class Classifier(lightning.LightningModule):
        def __init__(self, lr: float = 1e-2) -> None:
            super().__init__()
            self.save_hyperparameters()
            self.net = fill(nn.Sequential(nn.Linear(8, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 3)))
            self.accuracy, self.auroc = MulticlassAccuracy(3), MulticlassAUROC(3)

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
            self.log("loss", loss, on_step=False, on_epoch=True)
            return loss

        def validation_step(self, batch: list[torch.Tensor]) -> None:
            logits = self.net(batch[0])
            self.accuracy(logits, batch[1])
            self.auroc.update(logits, batch[1])
            self.log_dict({"accuracy": self.accuracy, "auroc": self.auroc})

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]

    x = normal(128, 8)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, x[:, :3].argmax(1)), batch_size=32)
    results, checkpoint = {}, None
    with tempfile.TemporaryDirectory() as folder:
        for epochs in (2, 4):
            run = lightning.Trainer(
                default_root_dir=folder, max_epochs=epochs, accelerator="cpu", gradient_clip_val=1.0, logger=False,
                enable_progress_bar=False,
            )  # fmt: skip
            run.fit(Classifier(), loader, loader, ckpt_path=checkpoint)
            checkpoint = run.checkpoint_callback.best_model_path
            results[f"step {run.global_step}"] = {key: value.item() for key, value in run.callback_metrics.items()}
        return results | {"reloaded": digest(Classifier.load_from_checkpoint(checkpoint).net(x))}


@job
def diffusion():
    from diffusers import DDIMScheduler, UNet2DModel

    unet = UNet2DModel(
        sample_size=16, block_out_channels=(16, 32), layers_per_block=1, norm_num_groups=8,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"), up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )  # fmt: skip
    scheduler = DDIMScheduler()
    scheduler.set_timesteps(3)
    x = normal(2, 3, 16, 16)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        fill(unet).save_pretrained(folder)
        unet = UNet2DModel.from_pretrained(folder)
        for t in scheduler.timesteps:
            noise = unet(x, t).sample
            x = scheduler.step(noise, t, x).prev_sample
    return {"timesteps": scheduler.timesteps.tolist(), "noise": digest(noise), "sample": digest(x)}


@job
def ppo():
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1", n_steps=128, n_epochs=2, seed=0, device="cpu").learn(256)
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/ppo")
        loaded = PPO.load(f"{folder}/ppo", device="cpu")
    states = normal(32, 4).numpy()
    before, after = (agent.predict(states, deterministic=True)[0] for agent in (model, loaded))
    return {"steps": loaded.num_timesteps, "same_actions": bool((before == after).all())}


@job
def pytorch_lightning_predict():
    import pytorch_lightning as pl

    class Regressor(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = fill(nn.Linear(4, 1))

        def forward(self, x):
            return self.net(x)

        def training_step(self, x):
            return nn.functional.mse_loss(self(x), x.sum(1, keepdim=True))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    model, loader = Regressor(), torch.utils.data.DataLoader(normal(16, 4), batch_size=4)
    with tempfile.TemporaryDirectory() as folder:
        run = pl.Trainer(
            default_root_dir=folder, max_epochs=2, accelerator="cpu", accumulate_grad_batches=2, precision="64-true",
            callbacks=[pl.callbacks.LearningRateMonitor()], logger=pl.loggers.CSVLogger(folder), profiler="pytorch",
        )  # fmt: skip
        run.fit(model, loader)
        return {"predictions": digest(torch.cat(run.predict(model, loader)))}


@job
def accelerate_loop():
    import accelerate

    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = fill(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)))
    optimizer, loader = torch.optim.AdamW(model.parameters(), lr=0.05), torch.utils.data.DataLoader(normal(24, 4), 4)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for x in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(x).square().mean())
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    with tempfile.TemporaryDirectory() as folder:
        accelerator.save_state(folder)
        accelerator.load_state(folder)
        with accelerate.init_empty_weights():
            empty = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        places = {"0": "cpu", "1": "cpu", "2": "disk"}
        offloaded = accelerate.load_checkpoint_and_dispatch(
            empty, f"{folder}/model.safetensors", places, offload_folder=f"{folder}/offloaded"
        )
        return {"trained": digest(model(normal(6, 4))), "offloaded": digest(offloaded(normal(6, 4)))}


@job
def metrics():
    from torchmetrics import MetricCollection, classification, functional, regression

    scores, labels = normal(60, 4), normal(60, 4, seed=1).argmax(1)
    kinds = "F1Score AveragePrecision CalibrationError ConfusionMatrix MatthewsCorrCoef".split()  # noqa: SIM905
    classes = MetricCollection([getattr(classification, f"Multiclass{kind}")(4) for kind in kinds])
    numbers = MetricCollection([regression.R2Score(), regression.SpearmanCorrCoef(), regression.PearsonCorrCoef()])
    for part in (slice(30), slice(30, None)):
        classes.update(scores[part], labels[part])
        numbers.update(scores[part, 0], scores[part, :2].sum(1))
    image = normal(1, 3, 24, 24).sigmoid()
    similarity = functional.image.structural_similarity_index_measure(image, image.square(), data_range=1.0)
    return {
        key: value.tolist() for key, value in (classes.compute() | numbers.compute() | {"ssim": similarity}).items()
    }


@job
def einops_layers():
    import einops
    from einops.layers.torch import EinMix, Rearrange, Reduce

    x = normal(2, 3, 4, 4)
    mix = EinMix("b n c -> b n d", weight_shape="c d", bias_shape="d", c=12, d=5)
    net = fill(
        nn.Sequential(Rearrange("b c (h p) (w q) -> b (h w) (c p q)", p=2, q=2), mix, Reduce("b n d -> b d", "max"))
    )
    packed, _ = einops.pack([x, einops.repeat(x[:, 0], "b h w -> b 2 h w")], "b * h w")
    return {"net": digest(net(x)), "product": digest(einops.einsum(packed, x, "b c h w, b d h w -> c d"))}


@job
def safetensors_files():
    import safetensors.torch

    tensors = {name: (normal(3, 4) * 9).to(getattr(torch, name)) for name in ("bfloat16", "float64", "int8", "bool")}
    with tempfile.TemporaryDirectory() as folder:
        safetensors.torch.save_file(tensors, f"{folder}/all")
        with safetensors.safe_open(f"{folder}/all", "pt") as file:
            part = file.get_slice("float64")[1:, :2]
        loaded = safetensors.torch.load_file(f"{folder}/all")
    again = safetensors.torch.load(safetensors.torch.save(loaded))
    return {"part": part.tolist(), **{name: [str(x.dtype), x.tolist()] for name, x in again.items()}}


@job
def hogwild():
    model = fill(nn.Linear(4, 1)).share_memory()

    def train(seed):
        optimizer, x = torch.optim.SGD(model.parameters(), lr=0.1), normal(64, 4, seed=seed)
        for _ in range(150):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
            optimizer.step()

    workers = [torch.multiprocessing.get_context("fork").Process(target=train, args=[seed]) for seed in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return {"weight": model.weight.tolist(), "statuses": [worker.exitcode for worker in workers]}
