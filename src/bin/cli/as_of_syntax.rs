//! Puts parentheses around each `ASOF JOIN` of a syntax tree, where the plugin's planner finds it. The Python package does so too.

use std::ops::ControlFlow;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{JoinOperator, Select, TableFactor, TableWithJoins, VisitMut, VisitorMut};

/// The statement, and whether it has changed.
pub fn parse(session: &SessionState, sql: &str) -> Result<(Statement, bool)> {
    let mut statement = session.sql_to_statement(sql, &session.config_options().sql_parser.dialect)?;
    let mut parentheses = Parentheses { has_added: false };
    let _: ControlFlow<()> = parentheses.add_to(&mut statement);
    Ok((statement, parentheses.has_added))
}

struct Parentheses {
    has_added: bool,
}

impl Parentheses {
    fn add_to(&mut self, statement: &mut Statement) -> ControlFlow<()> {
        match statement {
            Statement::Statement(plain) => VisitMut::visit(plain.as_mut(), self),
            Statement::Explain(explain) => self.add_to(&mut explain.statement),
            Statement::CopyTo(copy) => match &mut copy.source {
                CopyToSource::Query(query) => VisitMut::visit(query.as_mut(), self),
                CopyToSource::Relation(_) => ControlFlow::Continue(()),
            },
            _ => ControlFlow::Continue(()),
        }
    }
}

impl VisitorMut for Parentheses {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for tables in &mut select.from {
            if tables.joins.iter().any(|join| matches!(join.join_operator, JoinOperator::AsOf { .. })) {
                let relation = TableFactor::NestedJoin { table_with_joins: Box::new(tables.clone()), alias: None };
                (*tables, self.has_added) = (TableWithJoins { relation, joins: Vec::new() }, true);
            }
        }
        ControlFlow::Continue(())
    }
}
