"""DeepSpeed. With --no_ssh and a hostfile, each worker starts its own share of the processes."""

from __future__ import annotations

from collections.abc import Mapping

from ..gang import Gang
from .base import UserLauncher
from .options import Syntax, is_known, number

HOSTFILE_VARIABLE = "SUBLET_HOSTFILE"


def hostfile(gang: Gang) -> str:
    """Return the text of a hostfile. Without SSH, DeepSpeed only counts its lines, and connects to no host."""
    return "".join(f"worker-{worker} slots={max(1, gang.gpus_per_worker)}\n" for worker in range(gang.workers))


class DeepSpeed(UserLauncher):
    name = "deepspeed"
    programs = ("deepspeed", "ds", "deepspeed.launcher.runner")
    syntax = Syntax(
        switches=(
            *("module", "no_python", "no_local_rank", "no_ssh", "no_ssh_check", "force_multi", "save_pid"),
            *("elastic_training", "bind_cores_to_rank", "quiet", "help"),
        ),
        abbreviated=(
            *("hostfile", "include", "exclude", "num_nodes", "num_gpus", "num_accelerators", "node_rank"),
            *("master_addr", "master_port", "autotuning"),
        ),
        short={"H": "hostfile", "i": "include", "e": "exclude", "q": "quiet", "h": "help"},
    )

    def gang_flags(self) -> Mapping[str, str | None]:
        given = self.written.values
        if self.gang.workers == 1:
            chosen = given.keys() & {"hostfile", "include", "exclude", "num_accelerators"}
            if chosen or "CUDA_VISIBLE_DEVICES" in self.environment or not self.gang.gpus_per_worker:
                return {}
            return {"num_gpus": str(self.gang.gpus_per_worker)}
        if "hostfile" in given and "no_ssh" not in given:
            return {}
        return {
            "hostfile": self.environment.get(HOSTFILE_VARIABLE, ""),
            "no_ssh": None,
            "node_rank": str(self.gang.worker),
            "master_addr": self.environment["MASTER_ADDR"],
            "master_port": self.environment["MASTER_PORT"],
        }

    def fault(self) -> str | None:
        given, nodes = self.options.values, self.value("num_nodes", "-1")
        if nodes != "-1" and (fault := self.count_fault("num_nodes", nodes)):
            return fault
        if self.gang.workers == 1:
            return None
        if "autotuning" in given:
            return "--autotuning is given"
        for name in ("include", "exclude"):
            hosts = given.get(name, "")
            if hosts and is_known(hosts) and ("hostfile" not in self.written.values or "localhost" in hosts):
                return self.setting(name, hosts)
        if not self.value("no_ssh"):
            if "hostfile" not in given:
                return "--hostfile and --no_ssh are not given"
            # This is valid in worker 0: a script may start DeepSpeed there, and an SSH server in the other workers.
            return "--hostfile is given without --no_ssh" if self.gang.worker else None
        if not self.value("hostfile"):
            return "--hostfile is not given"
        return (
            self.rank_fault("node_rank", self.value("node_rank", "-1"))
            or self.address_fault("master_addr", self.value("master_addr"))
            or self.random_fault("master_port")
        )

    def local_count(self) -> tuple[str, int | None]:
        name = "num_accelerators" if "num_accelerators" in self.options.values else "num_gpus"
        return name, None if self.value(name) == "-1" else number(self.value(name))

    def cure(self) -> str:
        if self.gang.workers == 1:
            return "Leave out --num_nodes, or set workers to match."
        unwanted = "--include, --exclude, --num_nodes and --autotuning"
        if not self.invocation.in_shell:
            return f"Leave out --hostfile, --node_rank, the --master flags, {unwanted}: Sublet supplies what is needed."
        return (
            f'In a shell or a script, write: deepspeed --hostfile "${HOSTFILE_VARIABLE}" --no_ssh '
            '--node_rank "$NODE_RANK" --master_addr "$MASTER_ADDR" --master_port "$MASTER_PORT" SCRIPT. '
            f"Leave out {unwanted}."
        )
