"""Everyday jobs with published models, which they download from Hugging Face, written as users write them."""

import tempfile

import numpy as np
import torch

from job_support import digest, fill, job, picture

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVIEWS = ["A warm and funny film.", "The plot drags, and the acting is worse.", "I loved it.", "Not worth the ticket."]


def hum():
    """Two seconds at 16 kHz."""
    t = np.arange(32000, dtype=np.float32) / 16000
    return 0.3 * np.sin(2 * np.pi * (140 + 60 * t) * t) * np.sin(7 * t) ** 2


@job
def embeddings():
    from sentence_transformers import SentenceTransformer, util

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    corpus = model.encode(REVIEWS, convert_to_tensor=True)
    query = model.encode("an enjoyable comedy", convert_to_tensor=True)
    hits = util.semantic_search(query, corpus, top_k=3)[0]
    return {"corpus": digest(corpus), "similarity": model.similarity(corpus, corpus)[0].tolist(), "hits": hits}


@job
def pipeline():
    import transformers

    classify = transformers.pipeline("text-classification", model=SST2, device="cpu")
    return {"one": classify(REVIEWS[0], top_k=None), "batched": classify(REVIEWS, batch_size=2)}


@job
def chat():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    questions = ["What is the capital of France?", "Name three fruits that are red when they are ripe."]
    chats = [[{"role": "user", "content": question}] for question in questions]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    )
    new = model.generate(**inputs, max_new_tokens=12, do_sample=False)[:, inputs["input_ids"].shape[1] :]
    return {"tokens": new.tolist(), "text": tokenizer.batch_decode(new, skip_special_tokens=True)}


@job
def trainer():
    import transformers as tf

    tokenizer = tf.AutoTokenizer.from_pretrained(SST2)
    load = tf.AutoModelForSequenceClassification.from_pretrained
    model = load(SST2, dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0)
    data = [{**tokenizer(review), "label": i % 2} for i, review in enumerate(REVIEWS)]  # the labels are reversed
    with tempfile.TemporaryDirectory() as folder:
        arguments = tf.TrainingArguments(
            folder, max_steps=5, per_device_train_batch_size=2, learning_rate=1e-5, weight_decay=0.01,
            gradient_checkpointing=True, train_sampling_strategy="sequential", logging_steps=1,
            save_strategy="no", report_to=[], use_cpu=True, disable_tqdm=True,
        )  # fmt: skip
        run = tf.Trainer(model, arguments, train_dataset=data, processing_class=tokenizer)
        run.train()
        evaluation = run.evaluate(data)["eval_loss"]
        model.save_pretrained(folder)
        with torch.no_grad():
            logits = load(folder)(**tokenizer(REVIEWS, padding=True, return_tensors="pt")).logits
    steps = [[row["loss"], row["grad_norm"]] for row in run.state.log_history if "loss" in row]
    return {"loss_and_norm": steps, "evaluation": evaluation, "reloaded": logits.tolist()}


@job
def timm_resnet():
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = transform(picture()).unsqueeze(0)
    with torch.inference_mode():
        top = model(x).topk(5)
    return {"input": digest(x), "classes": top.indices.tolist(), "logits": top.values.tolist()}


@job
def reranking():
    from sentence_transformers import CrossEncoder

    model = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu")
    return {"scores": model.predict([("Is the film good?", review) for review in REVIEWS]).tolist()}


@job
def translation():
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    name = "google-t5/t5-small"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
    inputs = tokenizer([f"translate English to German: {x}" for x in REVIEWS[:2]], padding=True, return_tensors="pt")
    tokens = model.generate(**inputs, num_beams=3, max_new_tokens=16)
    return {"text": tokenizer.batch_decode(tokens, skip_special_tokens=True)}


@job
def whisper():
    import transformers

    transcribe = transformers.pipeline("automatic-speech-recognition", model="openai/whisper-tiny", device="cpu")
    features = transcribe.feature_extractor(hum(), sampling_rate=16000, return_tensors="pt").input_features
    said = transcribe(hum(), return_timestamps="word", generate_kwargs={"max_new_tokens": 6, "language": "en"})
    return {"features": digest(features), "text": said["text"], "words": len(said["chunks"])}


@job
def wav2vec2():
    from transformers import AutoModelForCTC, AutoProcessor

    name = "facebook/wav2vec2-base-960h"
    processor, model = AutoProcessor.from_pretrained(name), AutoModelForCTC.from_pretrained(name)
    with torch.no_grad():
        result = model(**processor(hum(), sampling_rate=16000, return_tensors="pt"), labels=torch.tensor([[5, 9, 7]]))
    return {"logits": digest(result.logits), "loss": result.loss.item()}


@job
def adapter():
    import peft
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    inputs = AutoTokenizer.from_pretrained(name)(REVIEWS[1], return_tensors="pt")
    config = peft.LoraConfig(r=4, task_type="CAUSAL_LM", fan_in_fan_out=True)
    model = fill(peft.get_peft_model(AutoModelForCausalLM.from_pretrained(name), config)).eval()
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    loss = model(**inputs, labels=inputs.input_ids).loss
    loss.backward()
    optimizer.step()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        model.save_pretrained(folder)
        merged = peft.AutoPeftModelForCausalLM.from_pretrained(folder).merge_and_unload()
        return {"before": loss.item(), "after": merged(**inputs, labels=inputs.input_ids).loss.item()}


@job
def image_features():
    from transformers import AutoImageProcessor, AutoModel

    name = "facebook/dinov2-small"
    pixels = AutoImageProcessor.from_pretrained(name)(picture(), return_tensors="pt").pixel_values
    with torch.no_grad():
        return {"pixels": digest(pixels), "features": digest(AutoModel.from_pretrained(name)(pixels).pooler_output)}


@job
def object_detection():
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    name = "facebook/detr-resnet-50"
    processor = AutoImageProcessor.from_pretrained(name, size={"shortest_edge": 240, "longest_edge": 320})
    with torch.no_grad():
        outputs = AutoModelForObjectDetection.from_pretrained(name)(**processor(picture(), return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, threshold=0.0, target_sizes=[(240, 320)])
    return {key: found[key][found["scores"].argmax()].tolist() for key in ("scores", "labels", "boxes")}
