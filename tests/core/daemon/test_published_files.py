"""What `publish` leaves out of a folder, and the configs that it refuses."""

import json
import random
import re
import string

import pytest
from folders import saved, seedbed
from harness import EXAMPLES, layout_of, tensor
from stores import ask, created

# Made up here, so that the source holds nothing that looks like one.
TOKEN = "hf_" + "".join(random.Random(0).choices(string.ascii_letters, k=34))
KEY = "-----BEGIN {0}-----\nAAAA\n-----END {0}-----\n".format("OPENSSH PRIVATE KEY")


def write(folder, files, mode=0o644):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).parent.chmod(0o755)
        (folder / name).write_text(text)
        (folder / name).chmod(mode)
    return folder


def publish(folder, layout=EXAMPLES / "mlp.json", status=0):
    return seedbed("publish", layout, "--files", folder, "--json", status=status)


def outcome(folder):
    """The names that were taken, and the reason for each that was not."""
    result = publish(folder)
    left = dict(re.findall(r"left out +(.*) \((.*)\)", result.stderr))
    return set(json.loads(result.stdout)["files"]), left


def test_keys_and_tokens_are_left_out_and_named(tmp_path):
    by_name = "token HF_TOKEN hf-token.txt key.pem tls.key id_ed25519 prod.env credentials.json"
    by_name = [*by_name.split(), "client_secret_1.json", "openai_api_key.txt", "secrets"]
    by_content = {"notes.txt": f"export HF_TOKEN={TOKEN}\n", "deploy/host": KEY}
    harmless = "tokenizer.json tokens.txt added_tokens.json special_tokens_map.json keypoints.json"
    harmless = dict.fromkeys(harmless.split(), '{"token": 1, "hf_": 2, "PRIVATE": 3}')
    harmless["README.md"] = "login(token='hf_" + "x" * 34 + "')"
    write(tmp_path, dict.fromkeys([*by_name[:-1], "secrets/a"], "a") | by_content | harmless)

    taken, left = outcome(tmp_path)

    assert taken == harmless.keys()
    assert left.keys() == {*by_name, *by_content}
    assert all("a key or a token" in reason for reason in left.values())


def test_a_file_more_private_than_its_neighbours_is_left_out(tmp_path):
    write(tmp_path, {"a": ""}, 0o600)
    write(tmp_path, {"b": ""}, 0o640)
    write(tmp_path, {"closed/c": "", "config.json": "{}"})
    (tmp_path / "closed").chmod(0o700)
    (tmp_path / "link").symlink_to("a")

    reasons = dict.fromkeys(["a", "b", "closed/c", "link"], "more private than its neighbours")
    assert outcome(tmp_path) == ({"config.json"}, reasons)


def test_a_folder_made_under_a_umask_of_077_is_taken_whole(tmp_path):
    write(tmp_path, {"config.json": "{}", "sub/vocab.txt": ""}, 0o600)
    (tmp_path / "sub").chmod(0o700)

    assert outcome(tmp_path) == ({"config.json", "sub/vocab.txt"}, {})


def test_links_stay_in_the_folder_or_the_hubs_cache(tmp_path):
    snapshot = tmp_path / "models--lab--m/snapshots/abc"
    write(tmp_path, dict.fromkeys(["models--lab--m/blobs/1", "outside", "other/blobs/2"], "{}"))
    write(snapshot, dict.fromkeys(["own", ".ssh/config", "..2025/mounted", "../abcd/near"], ""))
    links = {
        "config.json": "../../blobs/1",
        "inside": "own",
        "mounted": "..2025/mounted",
        "absolute": tmp_path / "outside",
        "relative": "../../../outside",
        "chained": "relative",
        "sibling": "../abcd/near",
        "foreign": tmp_path / "other/blobs/2",
        "disguised": ".ssh/config",
    }
    for name, target in links.items():
        (snapshot / name).symlink_to(target)
    (tmp_path / "way").symlink_to(snapshot)

    taken, left = outcome(tmp_path / "way")

    assert taken == {"config.json", "inside", "mounted", "own"}
    assert all(left[name].startswith("a link") for name in links.keys() - taken)


def llama(depth=2, *, tied=False, dtype="bf16"):
    head = {"aliases": ["lm_head.weight"]} if tied else {}
    return layout_of(
        tensor("model.embed_tokens.weight", [10, 4], "ones", **head),
        *(
            tensor(f"model.layers.{i}.mlp.experts.{j}.weight", [6, 4], "ones", dtype=dtype)
            for i in range(depth)
            for j in range(3)
        ),
        *([] if tied else [tensor("lm_head.weight", [10, 4], "ones")]),
    )


def changed(layout, old, new):
    return json.loads(json.dumps(layout).replace(old, new))


DENSE = changed(llama(), "experts.0", "down_proj")
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "num_hidden_layers": 2,
    "hidden_size": 4,
    "vocab_size": 10,
    "tie_word_embeddings": False,
    "quantization_config": None,
}
QUANTISED = {"quantization_config": {"quant_method": "gptq", "bits": 4}}


@pytest.mark.parametrize(
    ("layout", "config", "message"),
    [
        (
            llama(),
            {"num_hidden_layers": 3},
            'layers": 3, but the layout has 2 under "model.layers"',
        ),
        (llama(3), {}, "drop the rest"),
        (llama(), {"text_config": {"n_layer": 5}}, "at random on each load"),
        (llama(), QUANTISED, "not quantised"),
        (llama(), {"vocab_size": 11}, '"vocab_size": 11'),
        (llama(), {"hidden_size": 8}, '"model.embed_tokens.weight" is [10, 4]'),
        (llama(tied=True), {}, "no head"),
        (changed(llama(3), "layers.1.", "layers.0.x."), {"num_hidden_layers": 3}, "no layer 1"),
        (llama(), {"num_local_experts": 4}, "has 3 experts"),
        (llama(), {"architectures": ["LlamaForSequenceClassification"]}, "no such head"),
        (DENSE, {"mlp_bias": True}, "no bias beside"),
        (DENSE, {"intermediate_size": 5}, "a size of 5, but the layout has [6, 4]"),
    ],
)
def test_a_config_of_another_model_is_refused(scratch, start_daemon, layout, config, message):
    files = {"config.json": json.dumps(CONFIG | config)}
    daemon = start_daemon()

    refused = publish(write(scratch / "files", files), saved(layout, scratch / "l.json"), status=2)
    status, _, body = ask(daemon, "PUT", "/v1/models/lab/m", {"layout": layout, "files": files})

    assert message in refused.stderr
    assert (status, json.loads(body)["pointer"]) == (400, "/files/config.json")
    assert created(daemon, "GET", "/v1/models") == {"models": []}


@pytest.mark.parametrize(
    ("layout", "config"),
    [
        (llama(), {"num_local_experts": 3}),
        (DENSE, {"mlp_bias": False, "intermediate_size": 4}),
        (llama(3), {"num_nextn_predict_layers": 1}),
        (llama(tied=True), {"tie_word_embeddings": True}),
        (llama(dtype="i32"), QUANTISED),
        (llama(), {"vision_config": {"num_hidden_layers": 24}, "encoder_layers": 12}),
        (layout_of(tensor("names.of.its.own", [3], "ones")), {}),
    ],
)
def test_a_config_that_may_be_right_is_taken(tmp_path, layout, config):
    folder = write(tmp_path / "files", {"config.json": json.dumps(CONFIG | config)})

    assert "took      config.json" in publish(folder, saved(layout, tmp_path / "l.json")).stderr


def test_a_dtype_that_loses_a_tensor_is_refused(start_daemon):
    tiny = tensor("w", [4], {"type": "normal", "std": 1e-9})
    body = {"layout": layout_of(tiny, version=1, dtype="f32"), "dtype": "f16"}

    status, _, answer = ask(start_daemon(), "PUT", "/v1/models/lab/m", body)

    assert (status, b"underflow f16" in answer) == (400, True)


def test_a_missing_vocabulary_is_named(tmp_path):
    layout = saved(llama(), tmp_path / "l.json")
    folder = write(
        tmp_path / "files", {"config.json": json.dumps(CONFIG), "tokenizer_config.json": "{}"}
    )
    assert "no tokenizer.json" in publish(folder, layout).stderr

    write(folder, {"tokenizer.model": ""})
    assert "seedbed:" not in publish(folder, layout).stderr
