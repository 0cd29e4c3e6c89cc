"""Reads handwritten digits, and draws some of them beside the model's answers."""

from samples import MODEL, load_samples

import hotshoe

_SHADES = " .:+#@"
_DRAWN = 5


def main() -> None:
    images, labels = load_samples()
    with hotshoe.load(MODEL) as module:
        probabilities = module(images)["probabilities"]
        print(module.explain(images), end="\n\n")
    guesses = probabilities.argmax(axis=1)

    for row in range(8):
        pixels = images[:_DRAWN, 0, row].ravel()
        print("".join(_SHADES[round(pixel * (len(_SHADES) - 1))] * 2 for pixel in pixels).rstrip())
    captions = (f"{guesses[i]} ({probabilities[i].max():.0%})".center(16) for i in range(_DRAWN))
    print("\n" + "".join(captions).rstrip())
    print(f"\n{(guesses == labels).sum()} of {len(labels)} unseen digits read correctly.")


if __name__ == "__main__":
    main()
