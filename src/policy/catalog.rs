//! All the services that one server offers, and the globs that grant their operations.

use std::collections::BTreeMap;
use std::sync::Arc;

use wildmatch::WildMatch;

use super::problem::{Problem, Report};
use super::service::{Service, Source};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub services: Vec<Arc<Service>>,
}

impl Catalog {
    /// Loads every source, or reports every problem in all of them.
    pub fn load(sources: impl IntoIterator<Item = Source>) -> Result<Self, Report> {
        Self::from_loaded(sources.into_iter().map(Service::load))
    }

    pub fn from_loaded(loaded: impl IntoIterator<Item = Result<Service, Report>>) -> Result<Self, Report> {
        let (mut services, mut problems) = (Vec::new(), Vec::new());
        let mut owners = BTreeMap::new();
        for outcome in loaded {
            let service = match outcome {
                Ok(service) => service,
                Err(report) => {
                    problems.extend(report.0);
                    continue;
                }
            };
            let tools = service.actions.iter().map(|action| format!("the MCP tool `{}`", action.tool_name()));
            let mut names = [format!("the service `{}`", service.name)].into_iter().chain(tools);
            let file = &service.source.file;
            if let Some((name, other)) =
                names.find_map(|name| Some((name.clone(), owners.insert(name, file.clone())?)))
            {
                problems.push(Problem::in_file(
                    file,
                    &format!("{other} also has {name}; rename or remove one of them"),
                ));
            }
            services.push(Arc::new(service));
        }
        if problems.is_empty() { Ok(Self { services }) } else { Err(Report(problems)) }
    }

    pub fn warnings(&self) -> Report {
        Report(self.services.iter().flat_map(|service| service.warnings.0.clone()).collect())
    }
}

/// Whether one of `globs` (with `*` and `?`) covers `operation`.
pub fn allows(globs: &[String], operation: &str) -> bool {
    globs.iter().any(|glob| WildMatch::new(glob).matches(operation))
}
