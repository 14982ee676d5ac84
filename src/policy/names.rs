//! What an expression may mention, checked at load. The engine itself would find a
//! misspelt name only when the expression runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};

use super::functions::{KNOWN, LOOP_OVER};
use super::scope::{Data, Var};
use crate::base::text::suggest;

const TYPE_NAMES: &[&str] =
    &["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const RESOLVED_FIELDS: &[&str] = &["id", "name", "type", "version", "it"];

/// The names in scope at one place in a policy.
#[derive(Clone)]
pub(super) struct Names {
    pub settings: Arc<Data>,
    vars: Vec<Var>,
    args: Vec<String>,
    sensitive: Vec<String>,
    /// Where we are, if sensitive arguments may not come here.
    public_place: Option<&'static str>,
    reads: Vec<String>,
    ancestors: usize,
}

/// What an expression turned out to mention.
#[derive(Clone, Debug, Default)]
pub struct Uses {
    pub vars: BTreeSet<Var>,
    pub args: BTreeSet<String>,
}

/// A word that is not in scope, and what to say about it.
pub(super) struct Unknown {
    pub word: String,
    pub message: String,
}

impl Uses {
    pub fn has(&self, var: Var) -> bool {
        self.vars.contains(&var)
    }

    /// Whether an agent's own words, unverified by the provider, can reach the value.
    pub(super) fn agent_input(&self) -> bool {
        [Var::Args, Var::Id, Var::Name].into_iter().any(|var| self.has(var))
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.vars.extend(&other.vars);
        self.args.extend(other.args.iter().cloned());
    }
}

impl Names {
    pub fn new(settings: Arc<Data>) -> Self {
        let (args, sensitive, reads) = Default::default();
        Self { settings, vars: vec![Var::Settings], args, sensitive, public_place: None, reads, ancestors: 0 }
    }

    /// Only what is fixed at load.
    pub fn constants(&self) -> Self {
        Self::new(self.settings.clone())
    }

    pub fn with(&self, vars: &[Var]) -> Self {
        Self { vars: [&self.vars, vars].concat(), ..self.clone() }
    }

    pub fn with_response(&self) -> Self {
        self.with(&[Var::Status, Var::Headers, Var::Body])
    }

    pub fn with_args(&self, args: Vec<String>, sensitive: Vec<String>) -> Self {
        Self { args, sensitive, ..self.with(&[Var::Args]) }
    }

    pub fn with_ancestors(&self, ancestors: usize) -> Self {
        Self { ancestors, ..self.with(if ancestors > 0 { &[Var::Parent] } else { &[] }) }
    }

    pub fn with_read(&self, name: &str) -> Self {
        Self { reads: [&self.reads[..], &[name.to_owned()]].concat(), ..self.with(&[Var::Reads]) }
    }

    /// For a value that people or the audit log will see.
    pub fn public(&self, place: &'static str) -> Self {
        Self { public_place: Some(place), ..self.clone() }
    }

    /// Checks every name in `expr`, and routes each of its loops through the budget.
    pub fn check(&self, expr: &mut IdedExpr) -> Result<Uses, Unknown> {
        let mut walk = Walk { names: self, locals: Vec::new(), uses: Uses::default() };
        walk.expr(expr)?;
        Ok(walk.uses)
    }

    fn check_path(&self, var: Var, fields: &[&str]) -> Result<(), Unknown> {
        let among = |what: &str, word: &str, known: &[&str]| match known.contains(&word) {
            true => Ok(()),
            false => Err(Unknown {
                word: word.into(),
                message: format!("unknown {what} `{word}`; {}", suggest(word, known)),
            }),
        };
        let refuse = |word: &str, message: String| Err(Unknown { word: word.into(), message });
        match (var, fields) {
            (Var::Args, []) => refuse("args", "name one argument, as in `args.NAME`".into()),
            (Var::Args, [arg, ..]) => match self.public_place {
                Some(place) if self.sensitive.iter().any(|name| name == arg) => {
                    refuse(arg, format!("the argument `{arg}` is sensitive, so it may not enter {place}"))
                }
                _ => among("argument", arg, &strs(&self.args)),
            },
            (Var::Settings, [name, ..]) => among(
                "setting",
                name,
                &strs(self.settings.json.as_object().into_iter().flat_map(|map| map.keys())),
            ),
            (Var::Reads, [name, rest @ ..]) => {
                among("read", name, &strs(&self.reads))?;
                rest.first()
                    .map_or(Ok(()), |field| among("field", field, &["status", "headers", "body", "items"]))
            }
            (Var::Answer, [field, ..]) => among("field", field, &["status", "headers", "body"]),
            (Var::Target, [field, ..]) => among("field", field, RESOLVED_FIELDS),
            (Var::Parent, _) => {
                let up = fields.iter().take_while(|field| **field == "parent").count();
                if up >= self.ancestors {
                    return refuse("parent.parent", "this goes above the topmost resource".into());
                }
                fields.get(up).map_or(Ok(()), |field| among("field", field, RESOLVED_FIELDS))
            }
            (Var::Headers, [name, ..]) if *name != name.to_lowercase() => {
                refuse(name, format!("header names are lower case here; write `{}`", name.to_lowercase()))
            }
            _ => Ok(()),
        }
    }
}

struct Walk<'a> {
    names: &'a Names,
    /// Loop variables in scope.
    locals: Vec<String>,
    uses: Uses,
}

impl Walk<'_> {
    fn expr(&mut self, expr: &mut IdedExpr) -> Result<(), Unknown> {
        if let Some(path) = path_of(expr) {
            return self.path(&path);
        }
        match &mut expr.expr {
            Expr::Select(select) => self.expr(&mut select.operand),
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.expr(element)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => {
                    self.expr(&mut entry.key).and_then(|()| self.expr(&mut entry.value))
                }
                EntryExpr::StructField(field) => self.expr(&mut field.value),
            }),
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(each) => {
                self.expr(&mut each.iter_range)?;
                self.expr(&mut each.accu_init)?;
                let range = std::mem::take(&mut each.iter_range);
                each.iter_range.expr =
                    Expr::Call(CallExpr { func_name: LOOP_OVER.into(), target: None, args: vec![range] });
                let outer = self.locals.len();
                self.locals.extend([each.iter_var.clone(), each.accu_var.clone()]);
                [&mut each.loop_cond, &mut each.loop_step, &mut each.result]
                    .into_iter()
                    .try_for_each(|part| self.expr(part))?;
                self.locals.truncate(outer);
                Ok(())
            }
            Expr::Literal(_) | Expr::Ident(_) => Ok(()),
            Expr::Struct(_) | Expr::Unspecified => Err(Unknown {
                word: "{".into(),
                message: "policies have no message types; write a map as `{\"key\": value}`".into(),
            }),
        }
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), Unknown> {
        let name = &call.func_name;
        let qualified = match call.target.as_deref() {
            Some(IdedExpr { expr: Expr::Ident(space), .. }) => {
                KNOWN.contains(&format!("{space}.{name}").as_str())
            }
            _ => false,
        };
        let is_operator = !name.starts_with(char::is_alphabetic) || name.contains('@');
        if !(qualified || is_operator || KNOWN.contains(&name.as_str())) {
            let message = match name.as_str() {
                "segments" => "`segments(…)` must be a whole expression, in a path".to_owned(),
                _ => format!("unknown function `{name}`; {}", suggest(name, KNOWN)),
            };
            return Err(Unknown { word: name.clone(), message });
        }
        let target = call.target.as_deref_mut().filter(|_| !qualified);
        target.into_iter().chain(&mut call.args).try_for_each(|operand| self.expr(operand))
    }

    fn path(&mut self, path: &[&str]) -> Result<(), Unknown> {
        let Some((&root, fields)) = path.split_first() else { return Ok(()) };
        if self.locals.iter().any(|local| local == root) || (fields.is_empty() && TYPE_NAMES.contains(&root))
        {
            return Ok(());
        }
        let here = || self.names.vars.iter().map(|var| var.name()).collect::<BTreeSet<_>>();
        let message = match Var::named(root) {
            Some(var) if self.names.vars.contains(&var) => {
                self.uses.vars.insert(var);
                self.uses
                    .args
                    .extend(fields.first().filter(|_| var == Var::Args).map(|arg| (*arg).to_owned()));
                return self.names.check_path(var, fields);
            }
            Some(_) => {
                format!("`{root}` has no value here; there are `{}`", Vec::from_iter(here()).join("`, `"))
            }
            None => format!("unknown variable `{root}`; {}", suggest(root, here())),
        };
        Err(Unknown { word: root.into(), message })
    }
}

/// `a.b["c"].?d` as `[a, b, c, d]`, if the expression is nothing more.
fn path_of(expr: &IdedExpr) -> Option<Vec<&str>> {
    let (operand, field) = match &expr.expr {
        Expr::Ident(name) => return Some(vec![name]),
        Expr::Select(select) => (&*select.operand, select.field.as_str()),
        Expr::Call(call)
            if [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT]
                .contains(&&*call.func_name) =>
        {
            match &call.args[..] {
                [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }] => {
                    (operand, field.inner())
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    let mut path = path_of(operand)?;
    path.push(field);
    Some(path)
}

fn strs<'a>(strings: impl IntoIterator<Item = &'a String>) -> Vec<&'a str> {
    strings.into_iter().map(String::as_str).collect()
}
