"""A run's checkpoints: sealed folders holding ZeRO's shards and, beside them, the whole model.

The step is all the other state there is: data, dropout and the schedule are functions of it.
"""

import argparse
import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from uvlp import folders
from uvlp.errors import UserError
from uvlp.model.saving import save_model
from uvlp.runs import MODEL_FILES, Run
from uvlp.training import ds_config
from uvlp.training.lock import RunLock
from uvlp.training.ranks import Ranks
from uvlp.training.trainer import Trainer

SHARDS = "zero"


@contextmanager
def _only_tensors_unpickled(folder: Path) -> Iterator[None]:
    """DeepSpeed asks torch to unpickle anything. These few classes are all that it needs."""
    from deepspeed.runtime.fp16.loss_scaler import DynamicLossScaler, LossScaler
    from deepspeed.runtime.zero.config import ZeroStageEnum
    from deepspeed.utils.tensor_fragment import fragment_address

    allowed = [DynamicLossScaler, LossScaler, ZeroStageEnum, fragment_address]
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"
    try:
        with torch.serialization.safe_globals(allowed), redirect_stdout(io.StringIO()):
            yield
    except UnpicklingError:
        raise UserError(
            f"{folder} holds a pickled class that uvlp never writes, which could run code; "
            "delete that checkpoint"
        ) from None
    finally:
        del os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"]


class Checkpoints:
    def __init__(
        self, run: Run, ranks: Ranks, config: dict[str, Any], keep: int, lock: RunLock | None
    ) -> None:
        self.run, self.ranks, self.keep, self._lock = run, ranks, keep, lock
        # Whatever a killed run left in here is removed before the folder is used.
        self._scratch = run.checkpoints / ".partial"
        zero = config["zero_optimization"]
        self._layout = {
            "ranks": ranks.count,
            "zero": {
                key: zero.get(key) for key in ("stage", "offload_optimizer", "sub_group_size")
            },
            "precision": ds_config.precision(config),
            "accumulation": config.get("data_types", {}).get("grad_accum_dtype"),
        }

    def _clear_scratch(self) -> None:
        with self.ranks.patiently():
            if self._lock:
                self._lock.check()
                shutil.rmtree(self._scratch, ignore_errors=True)

    def _retire(self, folder: Path) -> None:
        """Renames first, so that a kill never leaves half a checkpoint under a good name."""
        folder.rename(self._scratch)
        shutil.rmtree(self._scratch)

    def _fault(self, step: int) -> str | None:
        """Checks every byte, each rank its share of the files."""
        folder, fault = self.run.checkpoint(step), None
        with self.ranks.patiently():
            try:
                manifest = folders.read_manifest(folder, "checkpoint")
                for name in list(manifest.files)[self.ranks.rank :: self.ranks.count]:
                    folders.check_file(folder, manifest, name, whole=True)
            except folders.Damaged as error:
                fault = error.fault
        return next(filter(None, self.ranks.gather(fault)), None)

    def newest_whole(self, say: Callable[[str], None]) -> int:
        """The step to go on from: 0 only for a run that never saved."""
        (steps, state), faults = (
            self.ranks.gather((self.run.saved_steps(), self.run.state()))[0],
            {},
        )
        while steps and (fault := self._fault(steps[-1])):
            faults[steps.pop()] = fault
        if not steps and (faults or (state and state.has_saved)):
            raise UserError(
                f"{self.run.folder} has no whole checkpoint left: "
                f"{'; '.join(faults.values()) or f'{self.run.checkpoints} is empty'}. "
                "Restore one, or start again in another --out"
            )
        with self.ranks.patiently():
            for step, fault in faults.items() if self.ranks.leads else ():
                aside = self.run.checkpoint(step).with_suffix(".damaged")
                shutil.rmtree(aside, ignore_errors=True)
                self.run.checkpoint(step).rename(aside)
                say(
                    f"{fault}. That checkpoint is now {aside.name}; going back to step {steps[-1]}."
                )
        return steps[-1] if steps else 0

    def _saved_layout(self, step: int) -> dict[str, Any]:
        return folders.read_manifest(self.run.checkpoint(step), "checkpoint").facts["layout"]

    def needs_converting(self, step: int) -> bool:
        return self._saved_layout(step) != self._layout

    def _convert(self, folder: Path) -> None:
        from deepspeed.checkpoint import ds_to_universal

        arguments = argparse.Namespace(
            input_folder=str(folder / SHARDS),
            output_folder=str(self._scratch / SHARDS),
            num_extract_workers=1,
            num_merge_workers=1,
            keep_temp_folder=False,
            strict=True,
            inject_missing_state=False,
            aio_block_size=None,
            aio_queue_depth=None,
            aio_intra_op_parallelism=None,
        )
        with _only_tensors_unpickled(folder), redirect_stderr(io.StringIO()):
            ds_to_universal.main(arguments)

    def load(self, engine: Any, step: int) -> None:
        """An engine that `needs_converting` must have been started with `load_universal`."""
        folder = source = self.run.checkpoint(step)
        self._clear_scratch()
        if self.needs_converting(step):
            source = self._scratch
            with self.ranks.patiently():
                if self.ranks.leads:
                    self._convert(folder)
        scaling = {
            key: vars(engine.optimizer).get(key) for key in ("loss_scaler", "dynamic_loss_scale")
        }
        with _only_tensors_unpickled(folder):
            # Not strict: frozen weights are not in the shards, and came with the model.
            loaded, _ = engine.load_checkpoint(str(source), SHARDS, load_module_strict=False)
        if self._saved_layout(step)["precision"] != self._layout["precision"]:
            vars(engine.optimizer).update(
                scaling
            )  # or fp16 would take over bf16's fixed scale of 1
        if loaded is None:
            raise UserError(
                f"DeepSpeed found nothing to load in {source / SHARDS}; restore that folder"
            )
        self._clear_scratch()

    def _shards(self, engine: Any) -> dict[str, Any]:
        """This rank's files, unwritten: DeepSpeed writes between barriers, where a slow or
        full disk on one rank would leave the others to time out."""
        shards: dict[str, Any] = {}
        engine.checkpoint_engine.save = lambda state_dict, path: shards.update({path: state_dict})
        engine._copy_recovery_script = lambda path: None  # model.safetensors is already whole
        engine.save_checkpoint(
            str(self._scratch), SHARDS, save_latest=False, exclude_frozen_parameters=True
        )
        return shards

    def save(self, trainer: Trainer, step: int) -> None:
        ranks, scratch = self.ranks, self._scratch
        self._clear_scratch()
        try:
            shards, weights = self._shards(trainer.engine), trainer.weights()
            with ranks.patiently():
                written = [Path(path) for path in shards]
                for path in written:
                    _write_shard(shards.pop(str(path)), path)
                if ranks.leads:
                    save_model(trainer.job.model, weights, scratch)
                    written += map(scratch.joinpath, MODEL_FILES)
                checksums = folders.checksums(
                    scratch, [str(path.relative_to(scratch)) for path in written]
                )
            files = {
                name: value for theirs in ranks.gather(checksums) for name, value in theirs.items()
            }
            with ranks.patiently():
                if ranks.leads:
                    folders.sync(scratch / SHARDS)
                    folders.seal(
                        scratch, "checkpoint", {"step": step, "layout": self._layout}, files
                    )
                    scratch.rename(self.run.checkpoint(step))
                    folders.sync(self.run.checkpoints)
                    self.run.note_saved()
                    for old in self.run.saved_steps()[: -self.keep]:
                        self._retire(self.run.checkpoint(old))
        except (OSError, UserError) as error:
            if ranks.leads:
                shutil.rmtree(scratch, ignore_errors=True)
            raise UserError(
                f"cannot save step {step} in {self.run.checkpoints}: {error}. Earlier checkpoints "
                "are whole; make room and run the same command again"
            ) from None


def _write_shard(state: Any, path: Path) -> None:
    with path.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch hides a failed write behind its own complaint
            raise error.__context__ or error from None
