"""What a run will do, as far as the files' headers tell: its clips, rate, system and inputs."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from ascgpu.core.errors import UserError, bad_files
from ascgpu.data.corpus import Clip, classes_of
from ascgpu.data.survey import Survey, all_stereo, survey
from ascgpu.features.base import Input, feature_of
from ascgpu.features.extraction import require_computable
from ascgpu.features.loading import Loaded, load
from ascgpu.parallel import each
from ascgpu.runtime.store import Store
from ascgpu.systems.base import Setting, System
from ascgpu.systems.familiarity import WATCHED


@dataclass(frozen=True)
class Plan:
    files: list[Clip]
    data: dict[str, Any]
    asked: System
    survey: Survey
    system: System  # as suited to the files

    @staticmethod
    def of(files: list[Clip], data: dict[str, Any], asked: System) -> "Plan":
        classes = classes_of(files)
        found = survey(files, data, each)
        matters = any(feature_of(wanted).channel != "mono" for wanted in asked.inputs)
        stereo = matters and all_stereo((c for c in found.clips if not c.held_out), found.source)
        system = asked.suited_to(Setting(found.source.input, stereo, classes, len(found.clips)))
        require_computable(system.inputs, found.source)
        return Plan(files, data, asked, found, system)

    @property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(dict.fromkeys([*self.system.inputs, WATCHED]))

    def load(self, store: Store, device: torch.device) -> tuple["Plan", Loaded]:
        """The features, and the plan that they follow. Bad files are all reported together."""
        loaded = load(self.survey.clips, self.inputs, self.survey.source, store, device)
        failures = self.survey.failures | loaded.failures
        if failures and (self.data["on_error"] == "stop" or not loaded.clips):
            advice = "Fix or remove them, or go on without them with data.on_error=skip."
            raise UserError(f"{bad_files(failures)}\n{advice}")
        plan = self
        if loaded.failures:  # a skipped file must not have set the rate or the channels
            good = {clip.path for clip in loaded.clips}
            plan = Plan.of(
                [clip for clip in self.files if clip.path in good], self.data, self.asked
            )
            if (plan.survey.source, plan.system) != (self.survey.source, self.system):
                plan, loaded = plan.load(store, device)
        return plan, replace(loaded, failures=failures | loaded.failures)
