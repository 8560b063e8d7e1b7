"""Writes a GGUF model of about 100 KB, with a chat template in the style of Mistral's.

Its one layer adds nothing, so each token depends only on the one before: the weights are the table
`NEXT`. A message's last words and the tag that closes it are one token, which selects the answer.

This runs in an environment that has `gguf`. Usage: tiny_model.py FILE
"""

import json
import sys

import gguf
import numpy as np

# As Mistral's do, it raises unless user and assistant alternate, not counting tool calls, and
# unless each call's id has nine characters.
TEMPLATE = """
{%- set turn = namespace(is_users=true) %}
{%- for message in messages %}
  {%- if message.role == "system" %}
    {{- "[SYSTEM_PROMPT]" + message.content + "[/SYSTEM_PROMPT]" }}
    {%- if tools %}{{- "[AVAILABLE_TOOLS]" + tools | tojson + "[/AVAILABLE_TOOLS]" }}{%- endif %}
  {%- elif message.role == "tool" %}
    {{- "[TOOL_RESULTS]" + message.content + "[/TOOL_RESULTS]" }}
  {%- elif message.tool_calls %}
    {{- "[TOOL_CALLS][" }}
    {%- for call in message.tool_calls %}
      {{- '{"name": "' + call.function.name + '", "arguments": ' }}
      {%- if call.id | length != 9 %}{{- raise_exception("Ids have 9 characters.") }}{%- endif %}
      {{- call.function.arguments | tojson + ', "id": "' + call.id + '"}' }}
      {{- "" if loop.last else ", " }}
    {%- endfor %}
    {{- "]" + eos_token }}
  {%- elif (message.role == "user") != turn.is_users %}
    {{- raise_exception("Roles must alternate between user and assistant.") }}
  {%- else %}
    {{- "[INST]" + message.content + "[/INST]" if turn.is_users else message.content + eos_token }}
    {%- set turn.is_users = not turn.is_users %}
  {%- endif %}
{%- endfor %}
"""


def call(name, **arguments):
    return "[TOOL_CALLS]" + json.dumps([{"name": name, "arguments": arguments, "id": "abcdefghi"}])


NEXT = {
    "[/INST]": "Hello.",
    "Go on for ever.[/INST]": "And-on.",
    "And-on.": "And-on.",
    "Who am I?[/INST]": call("desk__whoami"),
    "Write a note.[/INST]": call("desk__write", text="a-note"),
    "[/TOOL_RESULTS]": "Done.",
}
END, WIDTH = "</s>", 32


def write(path):
    phrases = list(dict.fromkeys([*NEXT, *NEXT.values()]))
    vocabulary = (
        dict.fromkeys(["<unk>", "<s>", END], gguf.TokenType.CONTROL)
        | {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
        | dict.fromkeys(phrases, gguf.TokenType.USER_DEFINED)
    )
    tokens = list(vocabulary)
    embeddings, output = np.zeros((2, len(tokens), WIDTH), np.float32)
    for number, token in enumerate(tokens):
        dimension = phrases.index(token) if token in phrases else WIDTH - 1
        embeddings[number, dimension] = 1
        output[tokens.index(NEXT.get(token, END)), dimension] = 10

    model = gguf.GGUFWriter(path, "llama")
    model.add_context_length(32_768)
    model.add_embedding_length(WIDTH)
    model.add_feed_forward_length(WIDTH)
    model.add_block_count(1)
    model.add_head_count(1)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("llama")
    model.add_token_list(tokens)
    model.add_token_types(list(vocabulary.values()))
    model.add_chat_template(TEMPLATE)
    model.add_tensor("token_embd.weight", embeddings)
    model.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        model.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        model.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float32))
    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()


write(sys.argv[1])
