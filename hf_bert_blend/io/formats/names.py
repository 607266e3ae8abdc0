"""The column names that people use, best first."""

import re
import unicodedata

TEXT_NAMES = (
    "text 文本",
    "texts sentence content body message review comment comments tweet utterance query question document description "
    "ticket feedback complaint input title subject summary headline abstract phrase post email sms "
    "内容 正文 评论 评价 句子 问题 描述 标题 留言 反馈 摘要 工单",
)
LABEL_NAMES = (
    "label labels 标签",
    "category categories class classes intent sentiment topic topics target tag tags emotion emotions polarity y "
    "kategorie klasse catégorie classe étiquette categoria categoría clase etiqueta категория カテゴリ ラベル "
    "类别 分类 类目 意图 情感 情绪 主题",
    "type queue team department score rating stars similarity 类型 部门 评分 星级",
)
PAIR_NAMES = (
    ("text", "text pair"),
    ("sentence1", "sentence2"),
    ("sentence 1", "sentence 2"),
    ("sentence a", "sentence b"),
    ("text1", "text2"),
    ("text 1", "text 2"),
    ("text a", "text b"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("句子1", "句子2"),
    ("文本1", "文本2"),
)
_KNOWN = {*" ".join(TEXT_NAMES + LABEL_NAMES).split(), *(name for pair in PAIR_NAMES for name in pair)}
_ID = re.compile(r"(^|\s)(id|idx|index|no|number|key|url|date|time)$|^unnamed|编号$|序号$|日期$|时间$|号$")
_ABOUT_THE_ROW = re.compile(
    r"\b(channel|source|medium|region|country|city|language|lang|locale|platform|device|browser|status|state|agent|"
    r"author|user|name|customer|client|assignee|owner|annotator|split|fold|year|month|week|day|weekday)( type)?$"
    r"|(渠道|来源|地区|城市|状态|客服|用户|姓名)$"
)


def plain(name: str) -> str:
    """Return a name without its case, spacing and punctuation."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.findall(r"[^\W_]+", words.casefold()))


def is_id(name: str) -> bool:
    return bool(_ID.search(plain(name)))


def is_metadata(name: str) -> bool:
    """Return whether a column says where a row came from, or when, and not what its text means."""
    return is_id(name) or (bool(_ABOUT_THE_ROW.search(plain(name))) and not re.match("label|class|categ", plain(name)))


def rank(name: str, tiers: tuple[str, ...]) -> int | None:
    """Rank how surely a name means a text or a label: 0 is surest. "Ticket text" counts, after the exact names."""
    name = plain(name)
    for index, tier in enumerate(tiers):
        if name in tier.split():
            return index
    if len(name) <= 30 and len(name.split()) <= 3:
        for index, tier in enumerate(tiers):
            if any(name.endswith(f" {word}" if word.isascii() else word) for word in tier.split()):
                return len(tiers) + index
    return None


def is_known(name: str) -> bool:
    """Return whether a cell is, word for word, a usual column name."""
    return len(name) < 40 and plain(name) in _KNOWN
