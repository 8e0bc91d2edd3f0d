"""The trust benchmark: do the error bars hold, or warn, on studies that are drawn at random?"""

import argparse

import trust_networks
import trust_records
import trust_shapes
import trust_studies

PARTS = {
    "studies": trust_studies.run,
    "networks": trust_networks.run,
    "records": trust_records.run,
    "shapes": trust_shapes.run,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="one part; by default all")
    given = trust_networks.command_line(parser)
    for part in [given.only] if given.only else PARTS:
        PARTS[part](given.seed, given.cache)
