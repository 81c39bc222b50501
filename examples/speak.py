"""Speech from text, with a Piper voice.

pip install '.[examples]'
python examples/speak.py "The quick brown fox jumps over the lazy dog." fox.wav
"""

import json
import sys
from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper.phoneme_ids import phonemes_to_ids
from piper.phonemize_espeak import EspeakPhonemizer

import layerfold as lf

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def main(text: str, path: str) -> None:
    voice = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())
    # One compilation serves every sentence, and each sound's length comes from the model.
    session = lf.Session(lf.compile(hf_hub_download(VOICES, VOICE)), seed=0)
    scales = [voice["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    with soundfile.SoundFile(path, "w", voice["audio"]["sample_rate"], channels=1) as file:
        for sentence in EspeakPhonemizer().phonemize(voice["espeak"]["voice"], text):
            ids = phonemes_to_ids(sentence, voice["phoneme_id_map"])
            (sound,) = session.run([np.int64([ids]), np.int64([len(ids)]), np.float32(scales)])
            file.write(sound.ravel())


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
