"""Small jobs of transformers and the libraries on top of it, which download nothing."""

import tempfile

import torch

from job_support import digest, fill, job

WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] a good bad film plot the is not".split()  # noqa: SIM905
SENTENCES = ["a good film", "the plot is not good", "a bad plot"]
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
PROMPTS = [[0, 0, 5, 17, 9], [11, 3, 28, 7, 12]]


def language_model(**sizes):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(vocab_size=40, num_key_value_heads=2, pad_token_id=0, eos_token_id=39, **SIZES | sizes)
    return fill(LlamaForCausalLM(config)).eval()


def save_encoder(folder):
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    config = BertConfig(vocab_size=len(WORDS), hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **SIZES)
    fill(BertForSequenceClassification(config)).save_pretrained(folder)
    BertTokenizer({word: number for number, word in enumerate(WORDS)}).save_pretrained(folder)


@job
def decoding():
    model, prompts = language_model(), torch.tensor(PROMPTS)
    ways = {
        "greedy": {},
        "beams": {"num_beams": 3, "num_return_sequences": 2, "no_repeat_ngram_size": 2},
        "penalised": {"repetition_penalty": 1.5, "bad_words_ids": [[4], [5, 6]], "min_new_tokens": 3},
        "sampled": {"do_sample": True, "top_k": 5, "top_p": 0.01, "min_p": 0.1, "temperature": 0.7},
        "static": {"cache_implementation": "static"},
    }
    tokens = {name: model.generate(prompts, max_new_tokens=6, **options) for name, options in ways.items()}
    helper = language_model(num_hidden_layers=1)
    tokens["assisted"] = model.generate(prompts[1:], max_new_tokens=6, assistant_model=helper)
    tokens["looked_up"] = model.generate(prompts[1:].repeat(1, 2), max_new_tokens=6, prompt_lookup_num_tokens=2)
    return {name: each.tolist() for name, each in tokens.items()}


@job
def fine_tuning():
    import transformers

    with tempfile.TemporaryDirectory() as folder:
        save_encoder(folder)
        classify = transformers.pipeline("text-classification", model=folder, device="cpu")
        before = classify(SENTENCES, batch_size=2)
        data = [{**classify.tokenizer(sentence), "label": i % 2} for i, sentence in enumerate(SENTENCES)]
        for steps in (2, 4):
            arguments = transformers.TrainingArguments(
                f"{folder}/run", max_steps=steps, per_device_train_batch_size=2, learning_rate=1e-3, save_steps=2,
                gradient_checkpointing=True, train_sampling_strategy="sequential", report_to=[], use_cpu=True,
            )  # fmt: skip
            run = transformers.Trainer(
                classify.model, arguments, train_dataset=data, processing_class=classify.tokenizer
            )
            run.train(resume_from_checkpoint=steps > 2)
        return {"before": before, "after": run.evaluate(data)["eval_loss"]}


@job
def sentence_vectors():
    from sentence_transformers import SentenceTransformer, util

    with tempfile.TemporaryDirectory() as folder:
        save_encoder(folder)
        SentenceTransformer(folder, device="cpu").save(f"{folder}/sentences")
        vectors = SentenceTransformer(f"{folder}/sentences", device="cpu").encode(SENTENCES, convert_to_tensor=True)
    return {"vectors": digest(vectors), "hits": util.semantic_search(vectors[0], vectors, top_k=2)[0]}


@job
def adapters():
    import peft

    prompts, results = torch.tensor(PROMPTS[1:]), {}
    configs = {
        "lora": peft.LoraConfig(r=2, task_type="CAUSAL_LM"),
        "dora": peft.LoraConfig(r=2, use_dora=True, task_type="CAUSAL_LM"),
        "ia3": peft.IA3Config(task_type="CAUSAL_LM"),
        "prefix": peft.PrefixTuningConfig(num_virtual_tokens=3, task_type="CAUSAL_LM"),
    }
    for name, config in configs.items():
        model = fill(peft.get_peft_model(language_model(), config))
        model(input_ids=prompts, labels=prompts).loss.backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            loaded = peft.PeftModel.from_pretrained(language_model(), folder)
        results[name] = digest((loaded if name == "prefix" else loaded.merge_and_unload())(input_ids=prompts).logits)
    return results
