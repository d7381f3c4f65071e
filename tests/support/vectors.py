"""Known answers for layouts, pads and round inputs. Run it to write the current format's: python -m support.vectors"""

import hashlib
import json
import tempfile
from pathlib import Path

import gmpy2

from support import ROOT
from support.clinic import COLUMNS, hospitals
from support.world import World, described
from veilfit import Study
from veilfit.protocol.identity import Identity
from veilfit.protocol.pads import Pads
from veilfit.protocol.paillier import PrivateKey, PublicKey
from veilfit.protocol.study import Outline, StudyDefinition
from veilfit.protocol.transcript import Transcript
from veilfit.researcher.study_file import StudyFile
from veilfit.stats.sums.slots import from_units

FOLDER = ROOT / "tests" / "stored" / "vectors"
DECLARED = COLUMNS | {"age": {"range": [0, 110], "decimals": 0}, "creat": {"range": [0, 20], "decimals": 2}}
FAMILIES = {
    "linear": {"formula": "stay ~ age + sex"},
    "logistic": {"formula": "died ~ age + sex", "family": "binomial"},
    "counts": {"formula": "visits ~ age + offset(log(years))", "family": "poisson"},
}
STUDIES = {
    "line": described("stay ~ age"),
    "declared": described("stay ~ arm * age + sqrt(creat) + I(creat^2)", columns=DECLARED, table_by="sex"),
    "families": described(models=FAMILIES, columns={"sex": COLUMNS["sex"]}, screen=True),
    "within sites": described(models=FAMILIES, columns={"sex": COLUMNS["sex"]}, site_effects=True, robust=True),
}

PRIMES = [int(gmpy2.next_prime(3 * 2**1022 + offset)) for offset in (0, 2**600)]
KEY = PrivateKey(PublicKey(PRIMES[0] * PRIMES[1]), PRIMES[0].to_bytes(128))
RESEARCHER, *OWNERS = (Identity(bytes([i]) * 32, bytes([i + 100]) * 32) for i in range(1, 5))


def fixed_study(name, version):
    spec = StudyFile.load(STUDIES[name]).spec
    terms = StudyDefinition(
        title=name,
        spec=spec,
        researcher=RESEARCHER.card("Researcher"),
        owners=[owner.card(f"Owner {i}") for i, owner in enumerate(OWNERS)],
        modulus=KEY.public.n.to_bytes(256),
        chain_id=1,
        contract="0x" + "11" * 20,
        first_block=0,
        sealed_keys=[b"unused"] * 3 * spec.has_rounds,
    )
    if version == 1:
        return Study(terms=terms, signature=RESEARCHER.sign(Outline(terms).digest))
    return Study.signed(terms.model_copy(update={"salt": bytes(32)}), RESEARCHER)


def answers(study, totals):
    """What follows from a study and from each round's totals, in units of their slots."""
    transcript, rounds = Transcript(study, KEY), []
    for number, units in enumerate(totals, start=1):
        packing = study.packing(number).narrowed(transcript.state.layout)
        pads = Pads(study.outline.pad_context, number, transcript.input, KEY.public.n, packing.size)
        rounds.append(
            {
                "input": transcript.input.hex(),
                "packed": digest(packing.pack(units)),
                "pads": digest(pads.net(OWNERS[0], study.terms.owners, study.terms.owners)),
            }
        )
        transcript.state.advance(from_units(packing.layout, units, 3))
    assert transcript.state.is_over
    return {"id": study.id, "sizes": study.outline.sizes, "rounds": rounds}


def digest(numbers):
    return hashlib.sha256(json.dumps(numbers).encode()).hexdigest()


def real_totals(name):
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder))
        study = world.draw_up(STUDIES[name])
        world.run(study, hospitals())
        key, state = world.key(study), study.outline.schedule.begin()
        for number, posted in world.researcher.archived(study).items():
            product = key.public.multiply([post.submission.ciphertexts for post in posted])
            packing = study.packing(number).narrowed(state.layout)
            yield (units := packing.unpack(key.decrypt(product)[: packing.size], 3))
            state.advance(from_units(packing.layout, units, 3))


def write(version):
    if (FOLDER.parent / f"v{version}").exists():
        raise SystemExit(f"Format {version} is pinned. A change to its layouts or rounds needs a new format.")
    vectors = {}
    for name in STUDIES:
        totals = list(real_totals(name))
        vectors[name] = answers(fixed_study(name, version), totals)
        vectors[name]["totals"] = [" ".join(map(str, units)) for units in totals]
    (FOLDER / f"format-{version}.json").write_text(json.dumps(vectors, indent=1) + "\n")


if __name__ == "__main__":
    write(Study.versions[-1])
