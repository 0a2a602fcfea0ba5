"""Speaks the Language Server Protocol to a command, and prints the gist of its answers."""

import json
import subprocess
import sys

URI = "file:///attention.mlir"
GRAPH = """func.func @f(%q: tensor<1x4x5x8xf32>, %k: KV) {
  %y = flash.attention %q, %k, %k layout<bhsd> : tensor<1x4x5x8xf32>, KV, KV -> tensor<1x4x5x8xf32>
  return
}
"""

server = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def send(method, params, **fields):
    body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields}).encode()
    server.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    server.stdin.flush()


def receive():
    length = int(server.stdout.readline().split(b":")[1])
    server.stdout.readline()
    return json.loads(server.stdout.read(length))


def ask(method, **params):
    send(method, params, id=method)
    return receive()["result"]


def ask_at(method, character):
    return ask(method, textDocument={"uri": URI}, position={"line": 1, "character": character})


def diagnostics():
    found = receive()["params"]["diagnostics"]
    lines = [f"line {each['range']['start']['line']}: {each['message']}" for each in found]
    return "; ".join(lines) or "no diagnostics"


def edit(text, version):
    document = {"uri": URI, "version": version}
    send("textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]})
    return diagnostics()


def graph(key_heads):
    return GRAPH.replace("KV", f"tensor<1x{key_heads}x5x8xf32>")


ask("initialize", capabilities={})
document = {"uri": URI, "languageId": "mlir", "version": 1, "text": graph(key_heads=3)}
send("textDocument/didOpen", {"textDocument": document})
print("opened:", diagnostics())
print("corrected:", edit(graph(key_heads=2), version=2))
print("hover:", ask_at("textDocument/hover", 10)["contents"]["value"])
edit(GRAPH.replace("KV", "f32").partition("attention")[0], version=3)
print("completions:", *(item["label"] for item in ask_at("textDocument/completion", 13)["items"]))
ask("shutdown")
send("exit", {})
print("exit status", server.wait())
