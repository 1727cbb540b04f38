"""`accelerate launch`. It takes the gang's settings from flags, which override its configuration file.

It works in one of two ways. For several GPUs, FSDP or DeepSpeed, it starts a worker's processes through torchrun.
Otherwise it starts one process, which finds its peers through the variables that it inherits.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from ..commands import UNKNOWN, read_start
from .base import UserLauncher
from .options import Syntax, is_known, number

# Without this variable, Accelerate ignores the other processes when it finds no GPU.
USE_CPU_VARIABLE = "ACCELERATE_USE_CPU"

_MODES = frozenset({"multi_gpu", "use_deepspeed", "use_fsdp", "use_megatron_lm"})
_WITH_SUBCOMMAND = ("accelerate", "accelerate.commands.accelerate_cli")
# A worker may have no YAML parser. A regular expression is enough, because the settings that matter here are scalars
# with unique names, in YAML or JSON.
_SETTING = re.compile(r"""\b(\w+)["']?[ \t]*:[ \t]*["']?([^\s"',{}]+)""")


class Accelerate(UserLauncher):
    name = "accelerate launch"
    programs = (*_WITH_SUBCOMMAND, "accelerate-launch", "accelerate.commands.launch")
    syntax = Syntax(
        switches=(
            *_MODES,
            *("cpu", "tpu", "module", "no_python", "same_network", "quiet", "debug", "help", "enable_cpu_affinity"),
            *("dynamo_use_fullgraph", "dynamo_use_dynamic", "dynamo_use_regional_compilation", "downcast_bf16"),
            *(
                "use_parallelism_config",
                "fp8_use_autocast_during_eval",
                "tpu_cluster",
                "no_tpu_cluster",
                "tpu_use_sudo",
            ),
        ),
        short={"m": "module", "q": "quiet", "h": "help"},
    )

    def arguments(self) -> Sequence[str]:
        arguments = self.invocation.arguments
        if self.invocation.program not in _WITH_SUBCOMMAND:
            return arguments
        return arguments[1:] if list(arguments[:1]) == ["launch"] else ()

    def starts_ranks(self) -> bool:
        given = self.options.values
        if "cpu" in given:
            return False
        if given.keys() & _MODES or self._config is None:
            return True
        if self._config:
            return self._config.get("distributed_type") not in ("NO", "MULTI_CPU")
        return self.gpus > 1 and given.get("num_processes") != "1"

    def gang_flags(self) -> Mapping[str, str | None]:
        flags: dict[str, str | None] = {
            "num_machines": str(self.gang.workers),
            "machine_rank": str(self.gang.worker),
        }
        if self.gang.workers > 1:
            flags["main_process_ip"] = self.environment["MASTER_ADDR"]
            flags["main_process_port"] = self.environment["MASTER_PORT"]
        config = self._config or {}
        if self.one_process_per_gpu and config.get("gpu_ids", "all") != "all":
            flags["gpu_ids"] = "all"
        if not self.starts_ranks():
            return {**flags, "cpu": None} if self._lacks_gpus and not self._uses_cpu else flags

        # If the configuration file was written for this many machines, keep its process count, unless the job sets one.
        configured = number(config.get("num_processes", "")) or 0
        fits = configured > 0 and (configured <= self._processes or not self.gpus)
        if self.one_process_per_gpu or not (fits and number(config.get("num_machines", "1")) == self.gang.workers):
            flags["num_processes"] = str(self._processes)
        if self._no_mode_chosen:
            flags["multi_gpu"] = None
        if self._uses_deepspeed and self.gang.workers > 1:
            flags["deepspeed_multinode_launcher"] = "standard"
        return flags

    def value(self, name: str, default: str = "") -> str:
        # A script can still write or change the configuration file before it starts Accelerate.
        if self._config is None or (self._config and self.invocation.in_shell and self.directory == "."):
            return super().value(name, UNKNOWN)
        return super().value(name, self._config.get(name, default))

    def setting(self, name: str, value: str) -> str:
        if name not in self.options.values and name in (self._config or {}):
            return f"{name} is {value[:80]} in Accelerate's configuration file"
        return super().setting(name, value)

    def fault(self) -> str | None:
        if not self.starts_ranks():
            return self._single_process_fault() if self.gang.workers > 1 else None
        if fault := self.count_fault("num_machines", self.value("num_machines", "1")):
            return fault
        if self.gang.workers == 1:
            return None

        processes = self.value("num_processes")
        if (count := number(processes)) is not None:
            # A user who gave no number of machines meant the process count for one machine.
            for_one_machine = "num_processes" in self.written.values and "--num_machines" in " ".join(self.added)
            if count % self.gang.workers or (for_one_machine and count < self._processes):
                return f"{self.setting('num_processes', processes)}, and it counts the processes of all machines"
        if self._no_mode_chosen and self._lacks_gpus and not self.value("multi_gpu"):
            return "There is no GPU to use and --multi_gpu is not given"
        launcher = self.value("deepspeed_multinode_launcher", "pdsh")
        if self._uses_deepspeed and is_known(launcher) and launcher not in ("standard", "nossh"):
            return self.setting("deepspeed_multinode_launcher", launcher)
        static = self.value("rdzv_backend", "static") != "c10d"
        if static and (fault := self.rank_fault("machine_rank", self.value("machine_rank", "0"))):
            return fault
        return self._rendezvous_fault()

    def local_count(self) -> tuple[str, int | None]:
        total = number(self.value("num_processes")) if self.starts_ranks() else None
        return "num_processes", None if total is None else total // self.gang.workers

    def cure(self) -> str:
        if not self.invocation.in_shell:
            extra = ", --deepspeed_multinode_launcher" if self._uses_deepspeed else ""
            return (
                f"Leave out --num_processes, --num_machines, --machine_rank{extra} and the --main_process flags: "
                "Sublet supplies them."
            )
        extra = " --deepspeed_multinode_launcher standard" if self._uses_deepspeed else ""
        if self.starts_ranks() and self._no_mode_chosen:
            extra += " --multi_gpu"
        elif self._lacks_gpus and not self.starts_ranks():
            extra += " --cpu"
        return (
            f"In a shell or a script, write: accelerate launch{extra} --num_processes {self._processes} "
            f'--num_machines {self.gang.workers} --machine_rank "$NODE_RANK" --main_process_ip "$MASTER_ADDR" '
            '--main_process_port "$MASTER_PORT" SCRIPT.'
        )

    def _single_process_fault(self) -> str | None:
        if "WORLD_SIZE" not in self.environment or not (self._uses_cpu or "LOCAL_RANK" in self.environment):
            return f"The framework is {self.gang.framework}"
        if self._lacks_gpus and not self._uses_cpu and is_known(self.value("use_cpu")):
            return "There is no GPU to use and --cpu is not given"
        # If either count is above one, Accelerate overwrites MASTER_ADDR.
        if any((number(self.value(name)) or 1) > 1 for name in ("num_processes", "num_machines")):
            return self._rendezvous_fault()
        return None

    def _rendezvous_fault(self) -> str | None:
        address = self.value("main_process_ip")
        return self.address_fault("main_process_ip", address) or self.random_fault("main_process_port")

    @cached_property
    def _config(self) -> Mapping[str, str] | None:
        """The configuration file's settings: empty if there is no file, and None if they cannot be known yet."""
        given = self.written.values
        if "config_file" in given:
            text = read_start(os.path.join(self.directory, given["config_file"])) if self.directory else ""
            if not text:
                return None
        elif self.directory is None or "cpu" in given:
            return {}
        else:
            cache = self.environment.get("XDG_CACHE_HOME", "~/.cache")
            folder = re.sub("^~", lambda _: self._home, self.environment.get("HF_HOME", f"{cache}/huggingface"))
            text = read_start(os.path.join(self.directory, folder, "accelerate/default_config.yaml"))
        return {name: value for name, value in _SETTING.findall(re.sub("#.*", "", text)) if value != "null"}

    @property
    def _home(self) -> str:
        return self.environment.get("HOME") or os.path.expanduser("~")

    @property
    def _processes(self) -> int:
        return self.gang.workers * max(1, self.gpus)

    @property
    def _no_mode_chosen(self) -> bool:
        """Whether no mode is chosen. Accelerate then starts several processes only if it finds several GPUs."""
        return self._config == {} and not self.written.values.keys() & _MODES

    @property
    def _lacks_gpus(self) -> bool:
        return self.environment.get(USE_CPU_VARIABLE, "").lower() == "true"

    @property
    def _uses_cpu(self) -> bool:
        return "cpu" in self.options.values or (self._config or {}).get("use_cpu", "").lower() == "true"

    @property
    def _uses_deepspeed(self) -> bool:
        modes = self.written.values.keys() & _MODES
        return "use_deepspeed" in modes if modes else (self._config or {}).get("distributed_type") == "DEEPSPEED"
