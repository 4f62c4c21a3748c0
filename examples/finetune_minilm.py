"""Fine-tunes all-MiniLM-L6-v2, as it was exported for inference, to tell a sentence's topic.

python finetune_minilm.py [classifier.onnx]

It needs huggingface_hub and tokenizers beside tensmith.
"""

import sys

import numpy as np
from tokenizers import Tokenizer

import tensmith
from embed_sentences import download, make_batch
from tensmith import nn, optim

EPOCHS, BATCH, HELD_OUT = 6, 8, 3
TOPICS = {
    "animals": [
        "A cat is sleeping on the sofa.",
        "The dog buried a bone by the fence.",
        "Swallows fly south before the winter.",
        "Two horses were grazing in the field.",
        "A spider has spun a web across the door.",
        "The whales came close to the boat.",
        "Our hens have stopped laying.",
        "A fox got into the bins again.",
        "Otters hold hands while they float.",
        "The parrot has learnt to say my name.",
        "Bees return to the hive at dusk.",
    ],
    "money": [
        "Interest rates rose again this month.",
        "The central bank made borrowing dearer.",
        "Her salary barely covers the rent.",
        "Shares fell sharply after the announcement.",
        "He has finally paid off the mortgage.",
        "The firm reported a loss for the quarter.",
        "Your tax return is due in April.",
        "Prices are climbing faster than wages.",
        "They put their savings into bonds.",
        "The invoice is three weeks overdue.",
        "A weak pound makes imports expensive.",
    ],
    "cooking": [
        "Bake the bread for forty minutes.",
        "Leave the loaf in the oven till brown.",
        "Chop the onions and fry them gently.",
        "The soup needs a little more salt.",
        "Whisk the cream until it is stiff.",
        "Let the sauce simmer for an hour.",
        "Peel the potatoes before you boil them.",
        "Roll the pastry out thinly.",
        "Stir in the garlic and a pinch of cumin.",
        "The rice is ready when the water has gone.",
        "Grate some cheese over the top.",
    ],
}

head = nn.Linear(384, len(TOPICS))


def classify(outputs, batch):
    """The new head reads the mean of the states of each sentence's tokens."""
    mask = batch["attention_mask"].astype("float32").unsqueeze(-1)
    return {"logits": head((outputs["last_hidden_state"] * mask).sum(1) / mask.sum(1))}


def loss(outputs, batch):
    return nn.cross_entropy(classify(outputs, batch)["logits"], batch["labels"])


def main() -> None:
    tokenizer = Tokenizer.from_file(download("tokenizer.json")).compile()
    random, training, held_out = np.random.default_rng(0), [], []
    for label, sentences in enumerate(TOPICS.values()):
        training += [(sentence, label) for sentence in sentences[:-HELD_OUT]]
        held_out += [(sentence, label) for sentence in sentences[-HELD_OUT:]]

    def encode(pairs):
        rows = [list(tokenizer.encode(sentence, padding=None).ids) for sentence, _ in pairs]
        return make_batch(rows) | {"labels": np.array([label for _, label in pairs])}

    def shuffled():
        order = random.permutation(len(training)).reshape(-1, BATCH)
        return [encode([training[i] for i in rows]) for rows in order]

    # The head starts from nothing, so it learns faster than the encoder.
    optimizer = optim.AdamW([{"params": head.parameters(), "lr": 1e-2}, {"lr": 5e-5}])
    trainer = tensmith.Trainer(download("onnx/model.onnx"), loss, optimizer, clip_norm=1)
    trainer.fit(shuffled, EPOCHS, validation=[encode(held_out)])

    classifier = trainer.to_model(classify)
    batch = encode(held_out)
    labels = batch.pop("labels")
    guesses = tensmith.Session(classifier).run(batch)["logits"].argmax(1)
    for (sentence, _), guess in zip(held_out, guesses, strict=True):
        print(f"{list(TOPICS)[guess]:8} {sentence}")
    print(f"{(guesses == labels).sum()} of {len(labels)} held-out sentences are right")
    if len(sys.argv) > 1:
        classifier.save(sys.argv[1])


if __name__ == "__main__":
    main()
