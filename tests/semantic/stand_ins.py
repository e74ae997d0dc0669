"""Small models with random weights, a model for the service, and an endpoint."""

import json
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np


def write_tiny_model(folder, kind):
    """`kind` is "Siglip" or "CLIP"."""
    import tokenizers
    import torch
    import transformers

    from driving.rewards.semantic.sentences import ACTIONS, SITUATIONS

    words = sorted(set(re.findall(r"\w+", " ".join(SITUATIONS + ACTIONS))))
    vocabulary = {word: number for number, word in enumerate(["<pad>", "<unk>", *words])}
    reader = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    reader.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=reader, pad_token="<pad>", unk_token="<unk>")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {**sizes, "vocab_size": len(vocabulary), "max_position_embeddings": 24, "eos_token_id": 0, "bos_token_id": 1}
    config = getattr(transformers, f"{kind}Config")(text_config=text, vision_config={**sizes, "patch_size": 32})
    torch.manual_seed(0)
    model = getattr(transformers, f"{kind}Model")(config)
    model.text_model.embeddings.token_embedding.weight.data[0] = 0  # or padding makes all sentences alike
    model.text_model.embeddings.position_embedding.weight.data.zero_()
    model.logit_scale.data.fill_(4.0)
    model.save_pretrained(folder)
    images = getattr(transformers, f"{kind}ImageProcessorPil")()
    getattr(transformers, f"{kind}Processor")(images, tokenizer).save_pretrained(folder)
    return str(folder)


def write_tiny_vlm(folder):
    """A LLaVA with random weights, stored in bfloat16. A token is a byte."""
    import tokenizers
    import torch
    import transformers

    bytes_ = tokenizers.pre_tokenizers.ByteLevel
    reader = tokenizers.Tokenizer(
        tokenizers.models.BPE({one: n for n, one in enumerate(sorted(bytes_.alphabet()))}, [])
    )
    reader.pre_tokenizer, reader.decoder = bytes_(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    special = {"eos_token": "<end>", "extra_special_tokens": {"image_token": "<image>"}}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=reader, **special)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(patch_size=32, **sizes),
        text_config=transformers.LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes),
        image_token_index=tokenizer.image_token_id,
    )
    torch.manual_seed(0)
    transformers.LlavaForConditionalGeneration(config).bfloat16().save_pretrained(folder)
    template = "{% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %}"
    options = {"patch_size": 32, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    images = transformers.CLIPImageProcessorPil()
    transformers.LlavaProcessor(images, tokenizer, chat_template=template, **options).save_pretrained(folder)
    return str(folder)


def write_tiny_language_model(folder):
    """A Llama with random weights. Its tokenizer takes any text, and has the words of our prompts as whole tokens."""
    import tokenizers
    import torch
    import transformers

    from driving.language.answers import CHOICES

    bytes_, reader = tokenizers.pre_tokenizers.ByteLevel, tokenizers.Tokenizer(tokenizers.models.BPE())
    reader.pre_tokenizer, reader.decoder = bytes_(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    texts = [json.dumps({key: one, "look": [one]}, separators=",:") for key, its in CHOICES.items() for one in its]
    texts.append("Drive. Speed of, go straight, junction.\nvehicle ahead left right standing same way view")
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=bytes_.alphabet(), show_progress=False)
    reader.train_from_iterator(texts, trainer)
    template = "{% for m in messages %}{{ m.content }}{{ '<end>' }}{% endfor %}"
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=reader, eos_token="<end>", chat_template=template)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes)
    model = transformers.LlamaForCausalLM(config)
    for table in (model.lm_head, model.model.embed_tokens):
        table.weight.data *= 15  # adapters cannot change these, and they bound how sure it can be
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


class Doubler:
    """Answers twice its number, and its batch's size. It dies at -1, and has no answer to -2."""

    def __init__(self, gate=None):
        self.about, self._gate = os.getpid(), gate

    def __call__(self, questions, fault):
        while self._gate and not Path(self._gate).exists():
            time.sleep(0.01)
        numbers = questions["number"]
        if -1 in numbers:
            os._exit(3)
        for _ in np.flatnonzero(numbers == -2):
            fault("minus two")
        return np.column_stack([np.where(numbers == -2, np.nan, 2 * numbers), np.full(len(numbers), len(numbers))])


def said(text, **more):
    return 200, json.dumps({"choices": [{"message": {"content": text}, **more}]})


def endpoint(answer):
    """`answer(number)` gives a status and a body. The server has `url`, and `requests`: each one's key and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                number = len(server.requests)
                server.requests.append((self.headers["Authorization"], request))
            status, body = answer(number) if self.path == "/v1/chat/completions" else (404, "")
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    server, lock = ThreadingHTTPServer(("127.0.0.1", 0), Handler), threading.Lock()
    server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
    server.handle_error = lambda *_: None  # a client that timed out has hung up
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    return server
