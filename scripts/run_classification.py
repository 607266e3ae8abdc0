"""Fine-tune with BertBlendTrainer. The flags are those of transformers' run_classification.py, plus --head.

python scripts/run_classification.py --model_name_or_path sentence-transformers/all-MiniLM-L6-v2 \
    --train_file train.csv --validation_file test.csv --do_train --do_eval --output_dir router
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import load_dataset
from transformers import AutoTokenizer, HfArgumentParser, set_seed

from hf_bert_blend import BertBlendForSequenceClassification, BertBlendTrainer, BertBlendTrainingArguments


@dataclass
class Arguments:
    model_name_or_path: str
    head: str = "blend"
    dataset_name: str | None = None
    dataset_config_name: str | None = None
    train_file: str | None = None
    validation_file: str | None = None
    test_file: str | None = None
    text_column_names: str = "text"
    text_column_delimiter: str = " "
    label_column_name: str = "label"
    do_regression: bool = False
    max_seq_length: int = 128
    max_train_samples: int | None = None
    max_eval_samples: int | None = None


def load(options: Arguments) -> Any:
    if options.dataset_name:
        return load_dataset(options.dataset_name, options.dataset_config_name)
    files = {"train": options.train_file, "validation": options.validation_file, "test": options.test_file}
    builder = {".csv": "csv", ".parquet": "parquet"}.get(Path(options.train_file).suffix, "json")
    return load_dataset(builder, data_files={split: path for split, path in files.items() if path})


def main() -> None:
    options, args = HfArgumentParser((Arguments, BertBlendTrainingArguments)).parse_args_into_dataclasses()
    set_seed(args.seed)
    data, column = load(options), options.label_column_name
    for split, limit in (("train", options.max_train_samples), ("validation", options.max_eval_samples)):
        if limit:
            data[split] = data[split].take(limit)

    cells = [cell for split in data.values() if column in split.column_names for cell in split[column]]
    is_multi_label = isinstance(cells[0], list)
    values = [column] if options.do_regression else sorted(set().union(*cells) if is_multi_label else set(cells) - {-1})
    names = getattr(data["train"].features[column], "names", None)
    model = BertBlendForSequenceClassification.from_encoder_pretrained(
        options.model_name_or_path,
        head=options.head,
        id2label={index: names[value] if names else str(value) for index, value in enumerate(values)},
        max_seq_length=options.max_seq_length,
    )
    tokenizer = AutoTokenizer.from_pretrained(options.model_name_or_path)

    def encode(row: dict[str, Any]) -> dict[str, Any]:
        # No truncation here: the model keeps the start and the end of a long text.
        text = options.text_column_delimiter.join(str(row[name]) for name in options.text_column_names.split(","))
        if row.get(column, -1) == -1 and not options.do_regression or column not in row:
            return tokenizer(text)
        if is_multi_label:
            return {**tokenizer(text), "labels": [float(value in row[column]) for value in values]}
        return {**tokenizer(text), "labels": float(row[column]) if options.do_regression else values.index(row[column])}

    with args.main_process_first():
        data = {name: split.map(encode, remove_columns=split.column_names) for name, split in data.items()}
    trainer = BertBlendTrainer(
        model=model,
        args=args,
        train_dataset=data["train"],
        eval_dataset=data.get("validation"),
        processing_class=tokenizer,
    )
    if args.do_train:
        trainer.save_metrics("train", trainer.train(resume_from_checkpoint=args.resume_from_checkpoint).metrics)
    if args.do_eval:
        metrics = trainer.evaluate()
        trainer.log_metrics("eval", metrics)
        trainer.save_metrics("eval", metrics)
    if args.do_predict:
        logits = trainer.predict(data["test"]).predictions
        if trainer.is_world_process_zero():
            label = model.config.id2label
            answers = [
                row[0]
                if options.do_regression
                else [label[i] for i in (row > 0).nonzero()[0]]
                if is_multi_label
                else label[row.argmax()]
                for row in logits
            ]
            lines = [f"{index}\t{answer}\n" for index, answer in enumerate(answers)]
            Path(args.output_dir, "predict_results.txt").write_text("index\tprediction\n" + "".join(lines), "utf-8")
    trainer.create_model_card()
    trainer.save_model()  # and, with --push_to_hub, pushes it


if __name__ == "__main__":
    main()
