"""The words in a recording of English, by Whisper, half a minute at a time.

pip install '.[examples]'
python examples/transcribe.py fox.wav
"""

import sys

import numpy as np
import onnx
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import layerfold as lf

REPO, PROMPT = "Xenova/whisper-tiny", "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
RATE, SAMPLES, WINDOW, HOP, MOST_TOKENS = 16000, 480000, 400, 160, 224


def log_mel(sound: np.ndarray) -> np.ndarray:
    """80 bands, on Slaney's scale, for each of 3,000 frames."""
    padded = np.pad(np.pad(sound, (0, SAMPLES - len(sound))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:SAMPLES:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz, corners = np.fft.rfftfreq(WINDOW, 1 / RATE), (edges[i : i + 3] for i in range(80))
    bands = [np.interp(hertz, each, [0, 2 / np.ptp(each), 0]) for each in corners]
    levels = np.log10(np.maximum(np.array(bands) @ power.T, 1e-10))
    return np.float32(np.maximum(levels, levels.max() - 8) / 4 + 1)[None]


def decoder(has_cache: bool) -> onnx.ModelProto:
    """The file has two: one for the prompt, and one for each token after it."""
    model = onnx.load(hf_hub_download(REPO, "onnx/decoder_model_merged.onnx"))
    choice = onnx.numpy_helper.from_array(np.array([has_cache]), "use_cache_branch")
    model.graph.initializer.append(choice)
    return model


def main(path: str) -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json")).compile()
    prompt = tokenizer.encode(PROMPT, add_special_tokens=False).ids
    end, file = (
        tokenizer.token_to_id("<|endoftext|>"),
        hf_hub_download(REPO, "onnx/encoder_model.onnx"),
    )
    encoder = lf.Session(lf.compile(file, shapes={"input_features": (1, 80, 3000)}))
    first = lf.Session(lf.compile(decoder(has_cache=False)))
    own = {y.name: y.name.replace("present", "past_key_values") for y in first.outputs}
    own = {name: past for name, past in own.items() if ".decoder." in name}
    step = lf.Session(lf.compile(decoder(has_cache=True), feedback=own))

    samples, rate = soundfile.read(path, always_2d=True)
    sound = soxr.resample(samples.mean(axis=1), rate, RATE)
    for start in range(0, len(sound), SAMPLES):
        heard = encoder.run([log_mel(sound[start : start + SAMPLES])])[0]
        feed = {spec.name: np.zeros((1, 6, 0, 64), np.float32) for spec in first.inputs}
        feed |= {"input_ids": np.int64([prompt]), "encoder_hidden_states": heard}
        for spec, array in zip(first.outputs, first.run(feed), strict=True):
            feed[spec.name.replace("present", "past_key_values")] = array
        step.reset()
        tokens = list(prompt)
        for place in range(MOST_TOKENS):
            feed["input_ids"] = np.int64([[tokens[place]]])
            logits = step.run([feed[spec.name] for spec in step.inputs])[0]
            if place + 1 == len(tokens):
                tokens.append(int(logits[0, -1, : end + 1].argmax()))
            if tokens[-1] == end:
                break
        print(tokenizer.decode(tokens).strip())


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
