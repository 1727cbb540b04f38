"""torchrun. It reads the gang's settings from PET_ variables, so the only risk is a flag that overrides them."""

from __future__ import annotations

import re

from .base import UserLauncher
from .options import Syntax, number


class Torchrun(UserLauncher):
    name = "torchrun"
    programs = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
    syntax = Syntax(
        switches=("standalone", "module", "no_python", "run_path", "virtual_local_rank", "use_env", "help"),
        abbreviated=(
            *("nnodes", "nproc_per_node", "node_rank", "master_addr", "master_port"),
            *("rdzv_backend", "rdzv_endpoint", "rdzv_id"),
        ),
        short={"m": "module", "h": "help"},
    )

    def launches(self) -> bool:
        return "help" not in self.written.values

    def value(self, name: str, default: str = "") -> str:
        return super().value(name, self.environment.get(f"PET_{name.upper()}", default))

    def setting(self, name: str, value: str) -> str:
        variable = f"PET_{name.upper()}"
        if name not in self.options.values and variable in self.environment:
            return f"{variable} is {value[:80] or 'empty'}"
        return super().setting(name, value)

    def fault(self) -> str | None:
        if number(self.value("standalone")):
            given = "--standalone is given" if "standalone" in self.options.values else "PET_STANDALONE is set"
            return given if self.gang.workers > 1 else None

        backend, nodes = self.value("rdzv_backend", "static"), self.value("nnodes", "1")
        # Given a range of nodes, the static rendezvous waits for the maximum. Other backends may start at the minimum.
        awaited = number(nodes.split(":")[-1 if backend == "static" else 0])
        if awaited not in (None, self.gang.workers):
            return self.setting("nnodes", nodes)
        if backend == "static" and (fault := self.rank_fault("node_rank", self.value("node_rank", "0"))):
            return fault

        endpoint = self.value("rdzv_endpoint")
        if backend == "static" and not endpoint:
            address = self.value("master_addr", "127.0.0.1")
            return self.address_fault("master_addr", address) or self.random_fault("master_port")
        if backend != "static" and (fault := self.random_fault("rdzv_id", zero_is_random=False)):
            return fault
        if backend not in ("static", "c10d"):  # The workers meet at a server of the user's, such as etcd.
            return None
        address = re.sub(r":[^:\]]*$", "", endpoint)
        return self.address_fault("rdzv_endpoint", address) or self.random_fault("rdzv_endpoint")

    def local_count(self) -> tuple[str, int | None]:
        return "nproc_per_node", number(self.value("nproc_per_node"))

    def cure(self) -> str:
        return (
            "Leave out --standalone, --nnodes, --node-rank, and the --master and --rdzv flags, and do not set "
            "MASTER_ADDR or their PET_ variables: Sublet supplies them."
        )
