//! What one evaluation may take: loop steps, and memory for the values that it builds.
//!
//! The engine limits neither. So calls to the functions here are put into each expression when it is loaded, under
//! names that are not valid CEL.

use std::cell::Cell;

use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, operators as op};
use cel::common::types::{CelBytes, CelInt, CelList, CelMap, CelString, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError, IdedExpr};

use super::compare::optional_value;
use super::functions::{Outcome, fail};
use crate::base::memory;

const MAX_STEPS: usize = 1_000_000;
const TOO_MANY_STEPS: &str = "its loops take more than a million steps";
pub(super) const TOO_MUCH_MEMORY: &str =
    "the values that it builds take more than a third of the limit `memory_mib`";

// What a value takes beyond its text, in bytes.
const MAP: usize = 700;
const FIELD: usize = 100;
const ELEMENT: usize = 64;

/// `@keep(@bytes_left(), value)` charges for `value`, and gives back whatever else computing it took.
const KEEP: &str = "@keep";
const BYTES_LEFT: &str = "@bytes_left";
/// These are called on a function's operands, since its result may be many times their size.
const BEFORE_REPLACE: &str = "@before_replace";
const BEFORE_JOIN: &str = "@before_join";
const BEFORE_SPLIT: &str = "@before_split";

#[derive(Clone, Copy)]
struct Left {
    steps: usize,
    bytes: usize,
}

thread_local! {
    /// What the present evaluation has left, or what it has run out of.
    static LEFT: Cell<Result<Left, &'static str>> = const { Cell::new(Err(TOO_MANY_STEPS)) };
}

/// Evaluates with a fresh allowance. Running out is an error even where `||` or `exists` swallowed it.
pub(super) fn within<T>(evaluate: impl FnOnce() -> T) -> Result<T, &'static str> {
    LEFT.set(Ok(Left { steps: MAX_STEPS, bytes: max_bytes() }));
    let outcome = evaluate();
    LEFT.get().map(|_| outcome)
}

pub(super) fn take_steps(count: usize) -> Result<(), ExecutionError> {
    update(|left| Ok(Left { steps: left.steps.checked_sub(count).ok_or(TOO_MANY_STEPS)?, ..left }))
}

/// Checks that a value of this size may be built. It is charged for only if it is kept.
pub(super) fn require_room(bytes: usize) -> Result<(), ExecutionError> {
    update(|left| if bytes <= max_bytes() { Ok(left) } else { Err(TOO_MUCH_MEMORY) })
}

fn max_bytes() -> usize {
    (memory::limit_mib() << 20) / 3
}

fn update(change: impl FnOnce(Left) -> Result<Left, &'static str>) -> Result<(), ExecutionError> {
    LEFT.set(LEFT.get().and_then(change));
    LEFT.get().map(drop).map_err(fail)
}

/// Charges for the value of `expr`, which is about to be copied into a list, a map, a sum or the result.
pub(super) fn charge_for(expr: &mut IdedExpr) {
    if !matches!(expr.expr, Expr::Literal(_) | Expr::List(_) | Expr::Map(_)) {
        charge_only_for(expr);
    }
}

fn charge_only_for(expr: &mut IdedExpr) {
    *expr = call(KEEP, vec![call(BYTES_LEFT, Vec::new()), std::mem::take(expr)]);
}

/// Charges each turn of a loop only for what it adds to the result.
pub(super) fn charge_for_turns(each: &mut ComprehensionExpr) {
    let Expr::Call(step) = &mut each.loop_step.expr else { return };
    match (step.func_name.as_str(), &mut step.args[..]) {
        (op::LOGICAL_AND | op::LOGICAL_OR, [_, condition]) => charge_only_for(condition),
        (op::CONDITIONAL, [condition, append, _]) => {
            charge_only_for(condition);
            charge_for_appended(append);
        }
        _ => charge_for_appended(&mut each.loop_step),
    }
}

/// A list or map that is written out is charged for by its parts, except here, where there may be a million of it.
fn charge_for_appended(append: &mut IdedExpr) {
    if let Expr::Call(sum) = &mut append.expr
        && let [_, IdedExpr { expr: Expr::List(list), .. }] = &mut sum.args[..]
    {
        let is_charged =
            |expr: &&mut IdedExpr| matches!(&expr.expr, Expr::Call(call) if call.func_name == KEEP);
        list.elements.iter_mut().filter(|element| !is_charged(element)).for_each(charge_only_for);
    }
}

/// Adds the checks that a call needs whose result can be larger than any one operand.
pub(super) fn charge_for_call(function: &mut CallExpr) {
    let (check, operands) = match (function.func_name.as_str(), &function.args[..]) {
        ("replace", [from, to, ..]) => (BEFORE_REPLACE, vec![from.clone(), to.clone()]),
        ("join", [separator]) => (BEFORE_JOIN, vec![separator.clone()]),
        ("split", [separator, ..]) => (BEFORE_SPLIT, vec![separator.clone()]),
        (op::ADD, _) => {
            // An inner sum has charged for its own operands. The engine appends to a loop's `@result` in linear
            // time only if that is left as it is.
            let is_charged = |operand: &&mut IdedExpr| match &operand.expr {
                Expr::Call(inner) => inner.func_name == op::ADD,
                Expr::Ident(name) => name.starts_with('@'),
                _ => false,
            };
            return function.args.iter_mut().filter(|operand| !is_charged(operand)).for_each(charge_for);
        }
        _ => return,
    };
    if let Some(target) = function.target.as_deref_mut() {
        *target = call(check, [vec![std::mem::take(target)], operands].concat());
    }
}

fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: function.into(), target: None, args }) }
}

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(BYTES_LEFT, BYTES_LEFT, Vec::new(), bytes_left)?;
    env.add_overload(KEEP, KEEP, vec![DYN_TYPE, DYN_TYPE], keep)?;
    env.add_overload(BEFORE_REPLACE, BEFORE_REPLACE, vec![DYN_TYPE, DYN_TYPE, DYN_TYPE], before_replace)?;
    env.add_overload(BEFORE_JOIN, BEFORE_JOIN, vec![DYN_TYPE, DYN_TYPE], before_join)?;
    env.add_overload(BEFORE_SPLIT, BEFORE_SPLIT, vec![DYN_TYPE, DYN_TYPE], before_split)
}

fn bytes_left<'b, 'v>(_: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(CelInt::from(LEFT.get().map_err(fail)?.bytes as i64)))
}

fn keep<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let value = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let before = args.first().and_then(|before| before.downcast_ref::<CelInt>());
    let bytes = before.and_then(|before| (*before.inner() as usize).checked_sub(size_of(value.as_ref())));
    update(|left| Ok(Left { bytes: bytes.ok_or(TOO_MUCH_MEMORY)?, ..left }))?;
    Ok(value)
}

fn before_replace<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let added = text(&args, 0).matches(text(&args, 1)).count().saturating_mul(text(&args, 2).len());
    first_if_room(added, args)
}

fn before_join<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let list = args.first().and_then(|list| list.downcast_ref::<CelList<'v>>());
    let added = list.map_or(0, |list| list.inner().len()).saturating_mul(text(&args, 1).len());
    first_if_room(added, args)
}

fn before_split<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let added = text(&args, 0).matches(text(&args, 1)).count().saturating_mul(ELEMENT);
    first_if_room(added, args)
}

fn first_if_room<'b, 'v>(bytes: usize, args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    require_room(bytes)?;
    args.into_iter().next().ok_or(ExecutionError::MissingArgumentOrTarget)
}

/// An operand of another type counts as empty here, and the function itself then refuses it.
fn text<'a, 'v>(args: &'a [CowVal<'_, 'v>], position: usize) -> &'a str {
    args.get(position).and_then(|text| text.downcast_ref::<CelString<'v>>()).map_or("", |text| text.inner())
}

pub(super) fn size_of<'v>(value: &(dyn Val + 'v)) -> usize {
    if let Some(text) = value.downcast_ref::<CelString<'v>>() {
        text.inner().len()
    } else if let Some(list) = value.downcast_ref::<CelList<'v>>() {
        list.inner().iter().map(|element| ELEMENT + size_of(element.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap<'v>>() {
        let fields =
            map.inner().iter().map(|(key, field)| FIELD + size_of(key.inner()) + size_of(field.as_ref()));
        if map.inner().is_empty() { 0 } else { MAP + fields.sum::<usize>() }
    } else if let Some(bytes) = value.downcast_ref::<CelBytes<'v>>() {
        bytes.inner().len()
    } else {
        optional_value(value).map_or(0, size_of)
    }
}
