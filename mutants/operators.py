"""Finds the mutants of a Rust file, and rewrites the file so that each is compiled in behind a switch.

Every mutant replaces one boolean with another, so none changes a type. The insides of macros and strings, and
therefore SQL, are not mutated.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

PICK = "crate::mutant_switch::pick"
OTHER_BOUNDARY = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
# Methods that take a closure which returns a boolean.
TAKE_A_PREDICATE = {"all", "any", "filter", "find", "is_none_or", "is_ok_and", "is_some_and", "position", "retain"}


@dataclass(frozen=True, order=True)
class Mutant:
    file: Path
    start: int
    end: int
    description: str
    # The text that goes around the original, which is `PICK(number, original, mutated)` in effect.
    before: str
    after: str


def mutants_of(file: Path) -> list[Mutant]:
    tree = Parser(Language(tree_sitter_rust.language())).parse(file.read_bytes())
    found = set()
    for node in running_code(tree.root_node):
        for site, change, before, after in changes_at(node):
            description = f"{file}:{site.start_point.row + 1}: `{' '.join(text(site).split())[:100]}` {change}"
            found.add(Mutant(file, site.start_byte, site.end_byte, description, before, after))
    return sorted(found)


def with_switches(source: bytes, mutants: dict[int, Mutant]) -> bytes:
    # Where insertions meet, closing comes before opening, and the shorter of two nested mutants is the inner.
    insertions = []
    for number, mutant in mutants.items():
        length = mutant.end - mutant.start
        insertions.append((mutant.start, 1, -length, -number, mutant.before.replace("NUMBER", str(number), 1)))
        insertions.append((mutant.end, 0, length, number, mutant.after.replace("NUMBER", str(number), 1)))
    for position, *_, inserted in sorted(insertions, reverse=True):
        source = source[:position] + inserted.encode() + source[position:]
    return source


def running_code(parent: Node) -> Iterator[Node]:
    """Every node, less tests and what the compiler evaluates."""
    for node in parent.named_children:
        is_test = node.prev_named_sibling is not None and text(node.prev_named_sibling) == "#[cfg(test)]"
        is_constant = node.type in ("const_item", "static_item") or "const fn " in text(node).partition("(")[0]
        if not is_test and not is_constant:
            yield node
            yield from running_code(node)


Change = tuple[Node, str, str, str]


def changes_at(node: Node) -> Iterator[Change]:
    match node.type:
        case "if_expression" | "match_pattern" if condition := node.child_by_field_name("condition"):
            yield from forced(condition, "true", "false")
        case "while_expression":
            yield from forced(field(node, "condition"), "false")
        case "let_chain":
            for operand in node.named_children:
                yield from forced(operand, "true")
        case "binary_expression":
            yield from binary_changes(node)
        case "function_item" if (result := node.child_by_field_name("return_type")) and text(result) == "bool":
            yield from forced(field(node, "body").named_children[-1], "true", "false")
        case "call_expression" if text(field(node, "function")).rpartition(".")[2] in TAKE_A_PREDICATE:
            for argument in field(node, "arguments").named_children:
                if argument.type == "closure_expression":
                    yield from forced(field(argument, "body"), "true", "false")
        case "expression_statement" if can_be_skipped(node.named_children[0]):
            yield node, "is skipped", f"if {PICK}(NUMBER, true, false) {{ ", " }"


def binary_changes(node: Node) -> Iterator[Change]:
    left, operator, right = field(node, "left"), text(field(node, "operator")), field(node, "right")
    if operator in ("&&", "||"):
        # An operand is dropped by giving it the value that leaves the result to the other.
        for operand in (left, right):
            yield from forced(operand, "true" if operator == "&&" else "false")
    elif operator in ("==", "!="):
        yield from forced(node, "true", "false")
    elif other := OTHER_BOUNDARY.get(operator):
        yield node, f"has `{other}`", f"{PICK}(NUMBER, ", f", ({text(left)}) {other} ({text(right)}))"


def forced(node: Node, *values: str) -> Iterator[Change]:
    for value in values:
        if node.type in ("let_condition", "let_chain"):
            # A pattern cannot be made to match.
            if value == "false":
                yield node, "is false", "", f" && {PICK}(NUMBER, true, false)"
        elif node.type not in ("line_comment", "expression_statement"):
            yield node, f"is {value}", f"{PICK}(NUMBER, ", f", {value})"


def can_be_skipped(expression: Node) -> bool:
    if expression.type == "assignment_expression":
        # A variable may have no value without its assignment.
        return field(expression, "left").type != "identifier"
    if text(expression).startswith("drop("):
        # It may end a borrow that the next statement needs ended.
        return False
    return expression.type in ("call_expression", "try_expression", "await_expression", "compound_assignment_expr")


def field(node: Node, name: str) -> Node:
    child = node.child_by_field_name(name)
    assert child is not None, f"a {node.type} has no {name}"
    return child


def text(node: Node) -> str:
    return (node.text or b"").decode()
