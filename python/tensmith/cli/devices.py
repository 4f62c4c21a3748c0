"""List the devices that --device can choose."""

import argparse

import tensmith
from tensmith.cli import display
from tensmith.device import unavailable_drivers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def execute(arguments: argparse.Namespace) -> None:
    found, unavailable = tensmith.devices(), unavailable_drivers()
    if arguments.json:
        display.print_json({"devices": [x._asdict() for x in found], "unavailable": unavailable})
        return
    rows = [["cpu", "this host", ", ".join(tensmith.instruction_sets()), "", "yes"]]
    rows += (
        [x.device, x.name, x.runtime, display.size(x.memory_bytes), "yes" if x.float64 else "no"]
        for x in found
    )
    display.table("Devices", ["Device", "Name", "Runtime", ">Memory", "float64"], rows)
    if unavailable:
        display.table("Not available", ["Driver", "Reason"], unavailable.items())
