"""Checkpoint names, in the formats that each tool's source writes."""

import pytest

from vlm_rescore.core.steps import checkpoint_of


@pytest.mark.parametrize(
    ("path", "run", "step"),
    [
        # Prismatic
        ("ours/step-000500-epoch-01-loss=0.41", "ours", 500),
        ("ours/checkpoints/step-012000-epoch-02-loss=0.4100.pt", "ours/checkpoints", 12000),
        ("ours/step-000500-epoch-00-loss=inf.pt/eval", "ours/eval", 500),
        # Lightning
        ("ours/epoch=1-step=500", "ours", 500),
        ("ours/epoch=12-step=500-val_loss=0.36.ckpt", "ours", 500),
        ("ours-epoch=1-step=500.ckpt.jsonl", "ours.jsonl", 500),
        # lmms-eval: a folder for each evaluation, and one for the model's last two names
        ("ours/checkpoint-500/20260101_120000", "ours", 500),
        ("ours/checkpoint-500/2026-01-01T12-00-00", "ours", 500),
        ("ours/checkpoint-500/0101_1200_logs_llava_model_args_3fa2c1", "ours", 500),
        ("logs/checkpoint-500/ours__checkpoint-500", "logs/ours", 500),
        ("20260101_120000/checkpoint-500", "20260101_120000", 500),
        # verl
        ("ours/validation/500.jsonl", "ours/validation", 500),
        ("ours/0.jsonl", "ours", 0),
        ("ours/20260101.jsonl", "ours/20260101.jsonl", None),
        ("ours/seed1.jsonl", "ours/seed1.jsonl", None),
        # fairseq
        ("ours/checkpoint_1_500.pt", "ours", 500),
        ("ours/checkpoint_120_50.pt", "ours", 50),
        ("ours/checkpoint_2_1000/eval", "ours/eval", 1000),
        ("ours_checkpoint_500_2", "ours_2", 500),
        # Settings and earlier stages
        ("ours_warmup_steps100", "ours_warmup_steps100", None),
        ("from-checkpoint-100/checkpoint-500", "from-checkpoint-100", 500),
        ("ours-checkpoint-500-temp=0.7", "ours-temp=0.7", 500),
        ("ours-checkpoint-500-lr=0.001", "ours-lr=0.001", 500),
    ],
)
def test_a_name_gives_its_training_run_and_step(path, run, step):
    assert checkpoint_of(path) == (run, step)
