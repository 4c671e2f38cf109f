"""Run benchmarks by name, or all the quick ones."""

import argparse

import torch

import embedding
import graph_maths
import growth
import growth_commands
import reading
import resampling
import scaling
import survival_evidence
import survival_speed
import tls_evidence
import tls_speed
import tls_training_speed
from real_data import MissingDataError

QUICK = {
    "messages": graph_maths.messages,
    "step": survival_speed.training_step,
    "deltacon": graph_maths.similarity,
}
SLOW = {
    "step-memory": survival_speed.step_memory,
    "grid": survival_speed.grid,
    "awareness": survival_speed.awareness,
    "survival-memory": survival_speed.memory,
    "arrangement": survival_evidence.arrangement,
    "arrangement-real": survival_evidence.real_tiles,
    "sampling": survival_evidence.sampling,
    "no-signal": survival_evidence.no_signal,
    "bootstrap": resampling.bootstrap,
    "embed": embedding.against_clam,
    "embed-parts": embedding.against_parts,
    "reading": reading.headline,
    "reading-others": reading.other_cases,
    "memory": reading.memory,
    "tls-training": tls_training_speed.training,
    "screen": tls_speed.screen,
    "gate": tls_speed.gate,
    "gate-paper": tls_speed.gate_with_paper,
    "workers": scaling.two_workers,
    "many-slides": scaling.many_slides,
    "start-up": growth_commands.start_up,
    "growth": growth.functions,
    "growth-commands": growth_commands.commands,
    "context": tls_evidence.context,
    "context-ablations": tls_evidence.ablations,
    "glas": tls_evidence.glas,
    "glas-networks": tls_evidence.glas_networks,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(QUICK | SLOW))
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(QUICK | SLOW):
        parser.error(f"no benchmark is called {', '.join(unknown)}")
    if options.gpu and not torch.cuda.is_available():
        print("Skipped: torch sees no CUDA device")
        return
    device = torch.device("cuda" if options.gpu else "cpu")
    print(f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for name in options.names or [
        *QUICK,
        *(("grid", "tls-training", "gate-paper", "embed", "embed-parts") if options.gpu else ()),
    ]:
        try:
            (QUICK | SLOW)[name](device)
        except MissingDataError as error:
            print(f"Skipped {name}: {error}")


if __name__ == "__main__":
    main()
