"""What the store keeps of a config, and which runs count as seeds of one."""

import base64
import random
import string
import uuid

import pytest

from vlm_rescore.runs.fields import describe_configs

BASE = {
    "model_name_or_path": "Qwen/Qwen2.5-VL-3B",
    "lora": ["q", "v"],
    "seed": 1,
    "output_dir": "out/1",
    "hf_token": "a",
}


def fields(config):
    return {field.key: field.value for field in describe_configs([config]).config}


@pytest.mark.parametrize(
    ("change", "is_another_seed"),
    [
        ({"seed": 2, "output_dir": "out/2", "run_name": "b", "hf_token": "b"}, True),
        ({"model_name_or_path": "Qwen/Qwen2.5-VL-7B"}, False),
        ({"lora": ["q", "k"]}, False),
        ({"data_path": "other.json"}, False),
        ({"stages": [{"lr": 1}]}, False),
        ({"revision": "0a1b" * 10}, False),
        ({"prompt": "long " * 100}, False),
    ],
)
def test_a_recipe_leaves_out_only_seeds_and_names(change, is_another_seed):
    assert (describe_configs([BASE]).recipe == describe_configs([BASE | change]).recipe) == is_another_seed


def test_every_field_is_kept():
    plain = {"pass_at": 8, "architectures": ["Qwen2VLForConditionalGeneration"], "class": "Qwen2VLImageProcessorFast"}
    kept = fields({f"field{number}": number for number in range(900)} | plain)
    assert len(kept) == 903
    assert (kept["pass_at"], kept["architectures"]) == ("8", "[Qwen2VLForConditionalGeneration]")


@pytest.mark.parametrize(
    "config",
    [
        {"pass": "hush"},
        {"db_pass": "hush"},
        {"argv": ["train.py", "--token", "hush"]},
        {"argv": ["--api-key", "hush"]},
        {"tokens": ["hush"]},
        {"mirrors": ["https://me:hush@host"]},
        {"extra": ["hf_hushaaaaaaaaaaaaaaaaaa"]},
        {"users": [{"password": "hush"}]},
        {"id": "Hush" + "aB3x" * 8},
        {"environment": [{"name": "ANYTHING", "value": "hush"}]},
        {"env": {"ANYTHING": "hush"}},
        {"workspace": "123e4567-e89b-12d3-a456-426614174000"},
        {"hf_" + "aB3x" * 8: 1},
        {"account": 1234567890123456},
        {"note": "my password hush"},
        {"command": "mysql -phush"},
    ],
)
def test_no_secret_is(config):
    assert fields(config) == {}


def test_a_value_that_its_neighbour_calls_a_secret_is_neither_kept_nor_hashed():
    configs = [{"lr": 1, "extra": {"name": "DB_PASSWORD", "value": value}} for value in ("hush", 1234)]
    assert [fields(config).keys() for config in configs] == [{"lr", "extra.name"}] * 2
    assert describe_configs(configs[:1]).recipe == describe_configs(configs[1:]).recipe


def letters(rng, alphabet, length):
    return "".join(rng.choices(alphabet, k=length))


KEYS = {
    "UUID": lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
    "hexadecimal": lambda rng: rng.randbytes(20).hex(),
    "letters and digits": lambda rng: letters(rng, string.ascii_letters + string.digits, 16),
    "letters": lambda rng: letters(rng, string.ascii_letters, 34),
    "lower case": lambda rng: letters(rng, string.ascii_lowercase + string.digits, 20),
    "base64": lambda rng: base64.b64encode(rng.randbytes(30)).decode(),
    "groups": lambda rng: "-".join(letters(rng, string.ascii_uppercase, 4) + str(n) for n in range(5)),
}


@pytest.mark.parametrize("form", KEYS)
def test_no_random_key_is_kept_under_an_innocent_name(form):
    rng = random.Random(form)
    assert fields({f"note{number}": KEYS[form](rng) for number in range(500)}) == {}


@pytest.mark.parametrize(
    "value",
    [
        "Qwen/Qwen3-VL-235B-A22B-Instruct-FP8",
        "HuggingFaceTB/SmolVLM2-2.2B-Instruct",
        "llava-lvis4v-lrv+dinosiglip-vit-so-384px-resize-naive+7b+stage-finetune+x7",
        "ViT-L/14@336px",
        "no-align+gelu-mlp",
        "lr2e-5-bs128-r64-seed42",
        "/data/coco/train2014",
        "s3://bucket/mix665k.json",
        "GPTNeoXForCausalLM",
        "maxGradientNorm",
        "MULTISTEP",
        "cls_token",
        "no lora",
        "refcoco+",
        "frozen (top 50%)",
        "2024-01-01",
        "模型",
    ],
)
def test_ordinary_names_are_kept(value):
    assert fields({"model": {"choice": value}}) == {"model.choice": value}


def test_a_config_that_holds_itself_ends_and_has_no_recipe():
    config = {"lr": 1}
    config["again"] = config
    assert describe_configs([config]).recipe == ""
