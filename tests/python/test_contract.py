"""What the OpenAPI document and the pages under docs/ promise, against the real programs."""

import http.client
import json
import re
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import openapi_spec_validator
import pytest
from harness import (
    MODELS,
    ROOT,
    SEEDBED,
    TIMEOUT_SECONDS,
    choices_for,
    code_blocks,
    layer,
    layout_of,
    normal,
    plan_of,
    read_json,
    read_page,
    run,
    shell,
    tensor,
)
from jsonschema import Draft202012Validator
from reference import file_bytes, file_id, plan_id

API = read_json(ROOT / "server/openapi.json")
OPERATIONS = [
    (method, route)
    for route, item in API["paths"].items()
    for method in item
    if method != "parameters"
]
LAYOUTS = sorted(
    path for path in [*ROOT.glob("examples/*.json"), *MODELS.glob("*.json")] if "." not in path.stem
)
PLAN = layout_of(tensor("w", [4, 3], normal()))
LAYERS = {"input": [4], "layers": [layer("fc", "linear", 4, 3)]}

# The request headers that should draw each documented success.
HEADERS_FOR = {
    "202": {"Prefer": "respond-async"},
    "206": {"Range": "bytes=1-8"},
    "304": {"If-None-Match": "*"},
}


def request(daemon, method, target, body=None, headers=None):
    connection = http.client.HTTPConnection(urlsplit(daemon).netloc, timeout=TIMEOUT_SECONDS)
    with closing(connection):
        connection.request(method.upper(), target, body, headers or {})
        response = connection.getresponse()
        return response, response.read()


def resolved(node):
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return API["components"][kind][name]


def assert_fits(instance, schema):
    Draft202012Validator(schema | {"components": API["components"]}).validate(instance)


def assert_as_documented(response, body, documented):
    documented = resolved(documented)
    for header in documented.get("headers", {}):
        assert header in response.headers
    if "content" not in documented:
        assert body == b""
        return
    media = documented["content"][response.headers.get_content_type()]
    if "schema" in media:
        assert_fits(json.loads(body), media["schema"])


@pytest.fixture
def call(daemon):
    """Calls an operation on a daemon that holds one plan, one file and one model."""
    model = {"layout": PLAN, "files": {"a/b.txt": "some text"}}
    bodies = {"post": json.dumps(PLAN), "put": json.dumps(model)}
    for collection in ("/v1/plans", "/v1/files"):
        request(daemon, "post", collection, bodies["post"])
    request(daemon, "put", "/v1/models/lab/w", bodies["put"])

    def call(method, route, status=None):
        if status == "202" or (method, route) == ("delete", "/v1/jobs/{id}"):
            slow = json.dumps(layout_of(tensor("w", [8192, 4096], "orthogonal")))
            begun = request(daemon, "post", "/v1/files", slow, HEADERS_FOR["202"])
            cancelled = request(daemon, "delete", begun[0].headers["Location"])
            return begun if status == "202" else cancelled
        target = route.format(
            id=file_id(PLAN) if route.startswith(("/v1/files", "/v1/jobs")) else plan_id(PLAN),
            owner="new" if status == "201" else "lab",
            name="w",
            revision="seed-1",
            path="a" if "/tree/" in route else "a/b.txt",
        )
        runs_layers = route.startswith(("/v1/probe", "/v1/calibrate"))
        body = json.dumps(LAYERS) if runs_layers else bodies.get(method)
        return request(daemon, method, target, body, HEADERS_FOR.get(status))

    return call


def test_daemon_serves_a_valid_openapi_document(daemon):
    _, body = request(daemon, "get", "/openapi.json")

    assert json.loads(body) == API
    openapi_spec_validator.validate(API)


@pytest.mark.parametrize(("method", "route"), OPERATIONS)
def test_operation_gives_every_documented_success(call, method, route):
    responses = API["paths"][route][method]["responses"]
    for status in sorted(responses.keys() - {"default"}):
        response, body = call(method, route, status)

        assert response.status == int(status), body
        assert_as_documented(response, body, responses[status])


@pytest.mark.parametrize(("method", "route"), OPERATIONS)
def test_operation_fails_with_the_documented_problem(call, method, route):
    response, body = call(method, f"{route}?seed=x")

    assert response.status == 400
    assert_as_documented(response, body, API["paths"][route][method]["responses"]["default"])


@pytest.mark.parametrize("path", LAYOUTS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_layout_and_its_plan_fit_the_schema(path):
    layout = read_json(path)
    for instance in (layout, plan_of(layout)):
        assert_fits(instance, API["components"]["schemas"]["Layout"])


@pytest.mark.parametrize("page", ["http.md", "command.md"])
def test_shell_examples_run(page, daemon, scratch):
    (scratch / "examples").symlink_to(ROOT / "examples")
    (scratch / "build").mkdir()
    (scratch / "build/seedbed").symlink_to(SEEDBED)

    for script in code_blocks(page, "sh"):
        shell(script.replace(":7333", f":{urlsplit(daemon).port}"), cwd=scratch)

    assert np.load(scratch / "shard.npy").std() == pytest.approx(0.02, rel=0.02)
    files = list(scratch.rglob("*.safetensors"))
    assert files
    for file in files:
        run(SEEDBED, "verify", file)


def documented_layouts():
    for page in sorted(ROOT.glob("docs/*.md")):
        blocks = re.findall(r"^```json\n(.*?)^```", read_page(page.name), re.DOTALL | re.MULTILINE)
        for index, block in enumerate(blocks):
            if re.search(r'"(tensors|layers)":', block):
                yield pytest.param(block, id=f"{page.name}-{index}")


@pytest.mark.parametrize("text", list(documented_layouts()))
def test_documented_layout_resolves_to_a_plan_that_resolves_to_itself(text):
    layout = json.loads(text)

    plan = plan_of(layout)

    assert plan["tensors"]
    assert plan_of(plan) == plan
    for instance in (layout, plan):
        assert_fits(instance, API["components"]["schemas"]["Layout"])


@pytest.mark.parametrize(
    ("page", "layout"),
    [
        ("initializers.md", layout_of(tensor("w", [1], "?"))),
        ("layers.md", {"layers": [{"name": "fc", "type": "?"}]}),
        ("rules.md", {"recipe": "?", "layers": [layer("fc", "linear", 1, 1)]}),
    ],
    ids=["initializers", "layer types", "recipes"],
)
def test_every_name_that_an_error_offers_is_documented(page, layout):
    documented = set(re.findall(r"`([\w…]+)`", read_page(page)))

    def spellings(name):
        return {name, name.partition("_")[0] + "_…"}

    assert [name for name in choices_for(layout) if not spellings(name) & documented] == []


def test_c_example_prints_the_references_value(scratch):
    (source,) = code_blocks("command.md", "c")
    program, libraries = scratch / "example", SEEDBED.parent
    compiler = ["cc", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/api/include", "-xc", "-"]
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lseedbed"]
    run(*compiler, "-o", program, *linking, stdin=source.encode())

    plan = layout_of(tensor("w", [1024, 4096], normal(0.02)))
    expected = file_bytes(plan, seed=42, format="raw", tensor="w", slice="0,512")
    assert np.float32(run(program).decode()).tobytes() == expected


def test_usage_in_the_docs_has_every_option_of_the_help():
    usage = read_page("command.md").split("```")[1]
    documented = dict(re.findall(r"seedbed (\w+)(.*?)(?=seedbed |\Z)", usage, re.DOTALL))
    commands = re.findall(r"^  (\w+)  ", run(SEEDBED, "--help").decode(), re.MULTILINE)
    assert commands == list(documented)

    for command in commands:
        help_text = run(SEEDBED, command, "--help").decode()
        # An option's first spelling is its short one, if it has one.
        options = set(re.findall(r"^ +(-[\w-]+)", help_text, re.MULTILINE)) - {"-h"}
        assert options == set(re.findall(r"-[\w-]+", documented[command])), command
