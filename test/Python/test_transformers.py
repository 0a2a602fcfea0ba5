"""Models give the same results through Flash as through their own eager attention."""

import copy
import functools
import unittest
from unittest import mock

import flashrt.torch
import flashrt.transformers
import torch
import transformers
from flashrt import UnsupportedError
from test_docs import run_examples
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer
from transformers.masking_utils import create_causal_mask

FLASH = flashrt.transformers.register()
TINY = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,  # The default would leave attention all but uniform.
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
DECODERS = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 4},
    "gemma2": GROUPED | {"sliding_window": 4, "attn_logit_softcapping": 0.5},
    "gpt_oss": GROUPED | {"sliding_window": 4, "num_local_experts": 2, "num_experts_per_tok": 2},
}
TOKENS = torch.randint(1, 50, (2, 9), generator=torch.Generator().manual_seed(0))
LEFT_PADDED = torch.tensor([[1] * 9, [0] * 3 + [1] * 6])
GREEDY = {"do_sample": False, "return_dict_in_generate": True, "output_logits": True}


def twins(kind, auto=AutoModelForCausalLM, **settings):
    """A tiny random model with eager attention, and the same with Flash."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **TINY | DECODERS.get(kind, {}) | settings)
    eager = auto.from_config(copy.deepcopy(config), attn_implementation="eager")
    flash = auto.from_config(config, attn_implementation=FLASH)
    flash.load_state_dict(eager.state_dict())
    return eager.eval(), flash.eval()


class ModelTest(unittest.TestCase):
    def setUp(self):
        self.spy = mock.Mock(wraps=flashrt.transformers.attention)
        self.enterContext(mock.patch.object(flashrt.transformers, "attention", self.spy))

    def options_used(self):
        calls = self.spy.call_args_list
        return {name for call in calls for name, item in call.kwargs.items() if item is not None}

    def assert_same(self, models, function, tolerance=1e-4):
        eager, flash = models
        expected = function(eager)
        self.spy.reset_mock()
        assert_close(function(flash), expected, atol=tolerance, rtol=tolerance)
        self.spy.assert_called()

    def assert_same_generation(self, models, **arguments):
        def generate(model):
            result = model.generate(**arguments, **GREEDY)
            return result.sequences, result.logits

        self.assert_same(models, generate)
        self.assertFalse({"mask", "bias"} & self.options_used(), "a mask was built")


class Pretrained(ModelTest):
    def test_generates_the_same_tokens(self):
        name = "distilbert/distilgpt2"
        models = [
            AutoModelForCausalLM.from_pretrained(name, attn_implementation=implementation)
            for implementation in ("eager", FLASH)
        ]
        # In f32 this model's other layers move its logits by 2e-4, so only Flash runs in f32.
        models = [model.double() for model in models]
        self.spy.side_effect = lambda *tensors, **options: flashrt.torch.attention(
            *(tensor.float() for tensor in tensors), **options
        ).double()
        tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        tokenizer.pad_token = tokenizer.eos_token
        for prompts in (["The capital of France is"], ["Hello", "A compiler is a program that"]):
            batch = tokenizer(prompts, padding=True, return_tensors="pt")
            self.assert_same_generation(models, **batch, max_new_tokens=16)
            self.assertEqual(self.spy.call_count, 16 * models[0].config.n_layer)

    def test_examples(self):
        run_examples("transformers")


class Tiny(ModelTest):
    def test_left_padded_generation(self):
        batch = {"input_ids": TOKENS, "attention_mask": LEFT_PADDED, "max_new_tokens": 6}
        features = {"mistral": "window", "gemma2": "cap", "gpt_oss": "sinks", "llama": "key_valid"}
        for kind, feature in features.items():
            models = twins(kind)
            for cache in ("dynamic", "static"):
                with self.subTest(kind=kind, cache=cache):
                    self.assert_same_generation(models, **batch, cache_implementation=cache)
                    self.assertIn(feature, self.options_used())

    def test_prefill_in_chunks(self):
        def second_chunk(model):
            cache = transformers.DynamicCache(config=model.config)
            model(TOKENS[:, :6], cache=cache)
            return model(TOKENS[:, 6:], cache=cache).logits

        self.assert_same(twins("gemma2"), second_chunk)

    def test_gradients_of_every_weight(self):
        def gradients(model):
            loss = model(TOKENS, labels=TOKENS).loss
            return torch.autograd.grad(loss, list(model.parameters()))

        self.assert_same(twins("gpt_oss"), gradients)
        t5 = {"d_kv": 8, "d_ff": 32, "num_decoder_layers": 1, "decoder_start_token_id": 0}
        self.assert_same(twins("t5", transformers.AutoModelForSeq2SeqLM, **t5), gradients)
        self.assertIn("bias", self.options_used())

    def test_dropout_only_in_training(self):
        _, model = twins("llama", attention_dropout=0.5)
        self.assertTrue(torch.equal(model(TOKENS).logits, model(TOKENS).logits))
        model.train()
        self.assertFalse(torch.equal(model(TOKENS).logits, model(TOKENS).logits))

    def test_encoders(self):
        def encode(model):
            return model(TOKENS, LEFT_PADDED.flip(1)).last_hidden_state[LEFT_PADDED.flip(1) == 1]

        self.assert_same(twins("bert", AutoModel), encode)
        special = {"cls_token_id": 1, "sep_token_id": 2}
        self.assert_same(twins("modernbert", AutoModel, local_attention=4, **special), encode)
        self.assertIn("window", self.options_used())

    def test_no_mask(self):
        image = torch.randn(1, 3, 8, 8)
        models = twins("vit", AutoModel, image_size=8, patch_size=2)
        self.assert_same(models, lambda model: model(image).last_hidden_state)

    def test_packed_sequences(self):
        models = twins("llama")
        tokens, positions = TOKENS[:1], torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3, 4]])
        expected = torch.cat([models[0](part).logits for part in tokens.split([4, 5], 1)], 1)
        starts = torch.tensor([0, 4, 9], dtype=torch.int32)
        for packing in (
            {"position_ids": positions, "use_cache": False},
            {"position_ids": positions, "cu_seq_lens_q": starts, "cu_seq_lens_k": starts},
        ):
            assert_close(models[1](tokens, **packing).logits, expected, atol=1e-4, rtol=1e-4)

    def test_the_callers_own_mask(self):
        visible = (torch.rand(2, 1, 9, 9) < 0.5) | torch.eye(9, dtype=bool)
        additive = torch.where(visible, 0, torch.finfo().min)
        eager, flash = twins("llama")
        for mask in (visible, additive):
            assert_close(
                flash(TOKENS, mask).logits, eager(TOKENS, additive).logits, atol=1e-4, rtol=1e-4
            )

    def test_models_with_attention_of_their_own(self):
        batch = {"input_ids": TOKENS, "attention_mask": LEFT_PADDED}
        neo = {"attention_types": [[["global", "local"], 1]], "num_layers": 2, "window_size": 4}
        for kind, settings in [("bloom", {}), ("mpt", {}), ("gpt_neo", neo)]:
            with self.subTest(kind):
                eager, flash = twins(kind, **settings)
                assert_close(flash(**batch).logits, eager(**batch).logits)

    def test_tracing(self):
        eager, flash = twins("mistral")

        def logits(model, padding):
            return model(TOKENS, padding, use_cache=False).logits

        ours = functools.partial(logits, flash)
        for traced in (
            make_fx(lambda padding: ours(padding))(LEFT_PADDED.flip(0)),
            torch.compile(ours, backend="aot_eager", fullgraph=True),
        ):
            with mock.patch.object(flashrt.transformers, "attention", flashrt.torch.attention):
                assert_close(traced(LEFT_PADDED), logits(eager, LEFT_PADDED), atol=1e-4, rtol=1e-4)

    def test_a_lazy_mask_acts_as_its_array(self):
        def results(model):
            embedded, padding = model.get_input_embeddings()(TOKENS), LEFT_PADDED.flip(1) == 1
            masks = [create_causal_mask(model.config, embedded, padding, None) for _ in range(2)]
            padding[:, 1] = False  # Too late for either mask.
            learned = torch.zeros(9, requires_grad=True)
            masks[0] += learned
            logits = [model(TOKENS, mask).logits for mask in masks]
            return logits, torch.autograd.grad(logits[0].square().mean(), learned)

        self.assert_same(twins("llama"), results)

    def test_a_mask_for_one_query_is_broadcast(self):
        attend, layer = transformers.AttentionInterface()[FLASH], torch.nn.Module().eval()
        mask = transformers.AttentionMaskInterface()[FLASH]
        tokens = torch.randn(1, 2, 5, 8)
        row = mask(batch_size=1, q_length=1, kv_length=5, q_offset=2)
        # As in eager attention, a layer that is not training drops nothing.
        actual = attend(layer, tokens, tokens, tokens, row, dropout=0.5)[0]
        assert_close(actual, attend(layer, tokens, tokens[:, :, :3], tokens[:, :, :3])[0])

    def test_a_mask_that_is_changed_in_place(self):
        def hide_a_key(model):
            embedded = model.get_input_embeddings()(TOKENS)
            mask = create_causal_mask(model.config, embedded, None, None)
            mask[..., 2] = -torch.inf
            return model(TOKENS, mask).logits

        self.assert_same(twins("llama"), hide_a_key)

    def test_refusals(self):
        _, model = twins("llama")
        with self.assertRaisesRegex(UnsupportedError, "output_attentions needs 'eager'"):
            model(TOKENS, output_attentions=True)
        with self.assertRaisesRegex(UnsupportedError, "LlamaAttention passes indices"):
            model(TOKENS, indices=TOKENS)
        model.set_attn_implementation(flashrt.transformers.register("lax", ignore=["indices"]))
        model(TOKENS, indices=TOKENS)
        with self.assertRaisesRegex(ValueError, "a meaning of its own to 'flash'"):
            flashrt.transformers.register("flashrt")

        attend = transformers.AttentionInterface()[FLASH]
        layer, keys = model.model.layers[0].self_attn, torch.randn(1, 2, 5, 8)
        for mask, queries, extra, message in [
            (None, 3, {}, "causal attention of 3 queries on 5 keys needs a mask"),
            (None, 5, {"sliding_window": 2}, "a sliding window of 2 on 5 keys needs a mask"),
            (torch.ones(1, 5), 5, {}, r"must be \[batch, heads, queries, keys\]"),
        ]:
            with self.assertRaisesRegex(UnsupportedError, message):
                attend(layer, keys[:, :, :queries], keys, keys, mask, **extra)
