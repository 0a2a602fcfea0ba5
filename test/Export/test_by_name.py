"""Models of the transformers library."""

import numpy as np
from exporting import BIN, ExportTest, numbered

TINY = "--random-weights --set hidden_size=16 --set num_attention_heads=2 --set num_hidden_layers=1"


class Transformers(ExportTest):
    def test_models_by_name(self):
        small = '{"hidden_size":8,"num_attention_heads":2,"num_hidden_layers":1,"image_size":64}'
        text = f"{TINY} --set vocab_size=32 --set intermediate_size=8 --length 9"
        xlnet = "--set d_model=16 --set n_head=2 --set d_head=8 --set n_layer=1 --set vocab_size=32"
        llama4 = "--set num_key_value_heads=1 --set head_dim=8 --set intermediate_size_mlp=8"
        for name, flags, layers in (
            (
                "clip",
                f"--random-weights --set text_config={small} --set vision_config={small} --batch 3",
                2,
            ),
            ("xlnet", f"--random-weights {xlnet} --length 9", 1),
            ("llama4_text", f"{text} {llama4}", 1),
            ("mixtral", f"{text} --set num_key_value_heads=1", 1),
        ):
            with self.subTest(name):
                self.export(name, flags)
                self.assert_matches()
                fused = self.run_tool(BIN / "flash-opt", self.out / "graph.mlir", "--flash-fuse")
                self.assertEqual(fused.count("= flash.attention "), layers)

    def test_decode_step_over_a_growing_cache(self):
        flags = "--set vocab_size=32 --set intermediate_size=8 --cache 9 --dynamic batch,length"
        self.export("llama", f"{TINY} {flags} --padding left")
        self.assertEqual(np.load(self.out / "out1.npy").shape, (2, 2, 10, 8))
        self.assert_matches()
        self.assert_matches("resized")
        tokens, mask, *cache = (np.load(path) for path in numbered(self.out, "in"))
        shortest = self.run_graph(tokens[:1], mask[:1, :2], *(past[:1, :, :1] for past in cache))
        self.assertIsInstance(shortest, np.ndarray, shortest)

    def test_refusals(self):
        self.assert_refused("bert", "no setting 'hiden_size'", f"{TINY} --set hiden_size=8")
        self.assert_refused("bert", "600 tokens exceed .* 512", f"{TINY} --length 600")
        self.assert_refused("bert", "needs a decoder-only model", f"{TINY} --cache 4")
        self.assert_refused("bert", "needs two stacks", f"{TINY} --decoder-length 4")
        self.assert_refused("bert", "none forbids", f"{TINY} --lengths 5,2 --padding none")
        self.assert_refused("vit", "takes no tokens", f"{TINY} --length 4")
        self.assert_refused(self.scratch, "config.json")

    def test_pretrained_encoder(self):
        self.check_pretrained("sentence-transformers/all-MiniLM-L6-v2", "--lengths=128,75")

    def test_pretrained_decoder(self):
        self.check_pretrained("distilbert/distilgpt2", "--length=128")

    def check_pretrained(self, name, sizes):
        self.run_tool(BIN / "flash-export", name, sizes, "-o", self.out)
        flags = ["--flash-fuse", "--mlir-elide-resource-strings-if-larger=8"]
        fused = self.run_tool(BIN / "flash-opt", self.out / "graph.mlir", *flags)
        self.assertEqual(fused.count("= flash.attention "), 6)
        self.assert_matches(tolerance=1e-4)
