//! Parses the token stream with brush-parser and converts its AST to a [`SyntaxNode`] tree.

use std::rc::Rc;
use std::sync::Arc;

use brush_parser::{ParseError, ParserOptions, SourcePosition, SourceSpan, Token, ast};

use super::{AndOrOperator, Expansion, Redirect, SyntaxNode, Word, create_syntax_error};
use crate::shell::AnalysisError;

type Result<T> = std::result::Result<T, AnalysisError>;

/// The input to the parser. Each word and redirection is replaced by a placeholder token whose
/// byte offset is its index in `words` or `redirects`. The line number of every token is its index
/// in `stream`.
#[derive(Default)]
pub struct TokenStream {
    stream: Vec<Token>,
    words: Vec<Word>,
    redirects: Vec<Option<Redirect>>,
}

impl TokenStream {
    pub fn push_operator(&mut self, text: &str) {
        self.stream.push(Token::Operator(text.to_owned(), self.create_span(usize::MAX)));
    }

    pub fn push_keyword(&mut self, text: &str) {
        self.stream.push(Token::Word(text.to_owned(), self.create_span(usize::MAX)));
    }

    pub fn push_word(&mut self, word: Word) {
        self.stream.push(Token::Word("_".to_owned(), self.create_span(self.words.len())));
        self.words.push(word);
    }

    /// Appends `redirect` and returns its index.
    pub fn push_redirect(&mut self, redirect: Redirect) -> usize {
        let index = self.redirects.len();
        self.push_operator("<<<");
        self.stream.push(Token::Word("_".to_owned(), self.create_span(index)));
        self.redirects.push(Some(redirect));
        index
    }

    pub fn set_target(&mut self, redirect: usize, target: Word) {
        if let Some(redirect) = &mut self.redirects[redirect] {
            redirect.target = target;
        }
    }

    /// Creates the span of the next token, which encodes the placeholder's `index`.
    fn create_span(&self, index: usize) -> SourceSpan {
        let line = self.stream.len();
        let position = Arc::new(SourcePosition { byte_offset: index, line, column: 1 });
        SourceSpan { start: Arc::clone(&position), end: position }
    }

    /// Converts `error` to a syntax error that names the unexpected token.
    fn convert_parse_error(&self, error: &ParseError) -> AnalysisError {
        let token = match error {
            ParseError::ParsingNear(position) => self.stream.get(position.line),
            _ => None,
        };
        create_grammar_error(&match token {
            None => "end of input".to_owned(),
            Some(Token::Operator(text, _)) if text == "\n" => "end of line".to_owned(),
            Some(Token::Operator(text, _)) if text == "<<<" => "redirection".to_owned(),
            Some(Token::Operator(text, _)) => format!("operator `{text}`"),
            Some(Token::Word(text, span)) => match self.words.get(span.start.byte_offset) {
                Some(word) => format!("word `{}`", word.format_excerpt()),
                None => format!("keyword `{text}`"),
            },
        })
    }

    pub fn parse(mut self) -> Result<SyntaxNode> {
        // Append a newline, because some grammar rules need a lookahead token.
        self.push_operator("\n");
        let program = brush_parser::parse_tokens(&self.stream, &ParserOptions::default())
            .map_err(|error| self.convert_parse_error(&error))?;
        let lists = program.complete_commands.iter().map(|list| self.convert_list(list));
        Ok(build_sequence(lists.collect::<Result<_>>()?))
    }

    fn convert_list(&mut self, list: &ast::CompoundList) -> Result<SyntaxNode> {
        let items = list.0.iter().map(|ast::CompoundListItem(chain, separator)| {
            let node = self.convert_and_or_list(chain)?;
            Ok(match separator {
                ast::SeparatorOperator::Async => SyntaxNode::Background(Box::new(node)),
                ast::SeparatorOperator::Sequence => node,
            })
        });
        Ok(build_sequence(items.collect::<Result<_>>()?))
    }

    fn convert_and_or_list(&mut self, chain: &ast::AndOrList) -> Result<SyntaxNode> {
        let first = self.convert_pipeline(&chain.first)?;
        let rest = chain.additional.iter().map(|next| match next {
            ast::AndOr::And(pipeline) => Ok((AndOrOperator::And, self.convert_pipeline(pipeline)?)),
            ast::AndOr::Or(pipeline) => Ok((AndOrOperator::Or, self.convert_pipeline(pipeline)?)),
        });
        let rest: Vec<_> = rest.collect::<Result<_>>()?;
        Ok(if rest.is_empty() { first } else { SyntaxNode::AndOrList(Box::new(first), rest) })
    }

    fn convert_pipeline(&mut self, pipeline: &ast::Pipeline) -> Result<SyntaxNode> {
        let stages = pipeline.seq.iter().map(|command| self.convert_command(command));
        let stages: Vec<_> = stages.collect::<Result<_>>()?;
        Ok(match stages.len() {
            2.. => SyntaxNode::Pipeline(stages),
            // Wrap a negated command in a sequence, so that `! cd x && …` is not analysed as a
            // successful `cd`.
            _ if pipeline.bang => SyntaxNode::Sequence(stages),
            _ => build_sequence(stages),
        })
    }

    fn convert_command(&mut self, command: &ast::Command) -> Result<SyntaxNode> {
        match command {
            ast::Command::Simple(simple) => self.convert_simple_command(simple),
            ast::Command::Compound(compound, redirects) => {
                self.convert_redirected_command(compound, redirects)
            }
            ast::Command::Function(function) => {
                let word = self.take_word(&function.fname)?;
                let name = word
                    .as_unquoted()
                    .ok_or_else(|| {
                        create_grammar_error(&format!(
                            "quote or expansion in the function name `{}`",
                            word.format_excerpt()
                        ))
                    })?
                    .to_owned();
                let body = self.convert_redirected_command(&function.body.0, &function.body.1)?;
                Ok(SyntaxNode::Function { name, body: Rc::new(body) })
            }
        }
    }

    fn convert_simple_command(&mut self, simple: &ast::SimpleCommand) -> Result<SyntaxNode> {
        let mut words = Vec::new();
        let mut redirects = Vec::new();
        if let Some(name) = &simple.word_or_name {
            words.push(self.take_word(name)?);
        }
        let prefix = simple.prefix.iter().flat_map(|prefix| &prefix.0);
        for item in prefix.chain(simple.suffix.iter().flat_map(|suffix| &suffix.0)) {
            match item {
                ast::CommandPrefixOrSuffixItem::Word(word) => words.push(self.take_word(word)?),
                ast::CommandPrefixOrSuffixItem::IoRedirect(redirect) => {
                    redirects.push(self.take_redirect(redirect)?);
                }
                ast::CommandPrefixOrSuffixItem::AssignmentWord(..) => {
                    return Err(create_grammar_error("assignment"));
                }
                _ => return Err(create_grammar_error("process substitution")),
            }
        }
        Ok(SyntaxNode::Simple { words, redirects })
    }

    fn convert_redirected_command(
        &mut self,
        compound: &ast::CompoundCommand,
        redirects: &Option<ast::RedirectList>,
    ) -> Result<SyntaxNode> {
        let node = self.convert_compound_command(compound)?;
        let Some(redirects) = redirects else { return Ok(node) };
        let redirects = redirects.0.iter().map(|redirect| self.take_redirect(redirect));
        Ok(SyntaxNode::Redirected(Box::new(node), redirects.collect::<Result<_>>()?))
    }

    fn convert_compound_command(&mut self, compound: &ast::CompoundCommand) -> Result<SyntaxNode> {
        use ast::CompoundCommand as Compound;
        match compound {
            Compound::BraceGroup(group) => self.convert_list(&group.list),
            Compound::Subshell(group) => {
                Ok(SyntaxNode::Subshell(Box::new(self.convert_list(&group.list)?)))
            }
            Compound::IfClause(clause) => self.convert_if_clause(clause),
            Compound::CaseClause(clause) => self.convert_case_clause(clause),
            Compound::ForClause(clause) => self.convert_for_clause(clause),
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                let iteration =
                    vec![self.convert_list(&clause.0)?, self.convert_branch(&clause.1.list)?];
                Ok(SyntaxNode::Loop(Box::new(SyntaxNode::Sequence(iteration))))
            }
            Compound::Arithmetic(_) => Err(create_grammar_error("`((`")),
            Compound::ArithmeticForClause(_) => Err(create_grammar_error("`for ((`")),
            Compound::Coprocess(_) => Err(create_grammar_error("`coproc`")),
            Compound::ExtendedTest(_) => Err(create_grammar_error("`[[`")),
        }
    }

    fn convert_if_clause(&mut self, clause: &ast::IfClauseCommand) -> Result<SyntaxNode> {
        let mut steps =
            vec![self.convert_list(&clause.condition)?, self.convert_branch(&clause.then)?];
        for other in clause.elses.iter().flatten() {
            for list in other.condition.iter().chain([&other.body]) {
                steps.push(self.convert_branch(list)?);
            }
        }
        Ok(SyntaxNode::Sequence(steps))
    }

    fn convert_case_clause(&mut self, clause: &ast::CaseClauseCommand) -> Result<SyntaxNode> {
        let mut steps = vec![SyntaxNode::Words(vec![self.take_word(&clause.value)?])];
        for case in &clause.cases {
            steps.push(SyntaxNode::Words(self.take_words(&case.patterns)?));
            steps.extend(case.cmd.as_ref().map(|list| self.convert_branch(list)).transpose()?);
        }
        Ok(SyntaxNode::Sequence(steps))
    }

    fn convert_for_clause(&mut self, clause: &ast::ForClauseCommand) -> Result<SyntaxNode> {
        let values = match &clause.values {
            Some(values) => self.take_words(values)?,
            None => vec![Word(vec![Expansion::Variable("@".to_owned()).into_part(true)])],
        };
        let body = Box::new(self.convert_list(&clause.body.list)?);
        Ok(SyntaxNode::For { name: clause.variable_name.clone(), values, body })
    }

    fn convert_branch(&mut self, list: &ast::CompoundList) -> Result<SyntaxNode> {
        Ok(SyntaxNode::Optional(Box::new(self.convert_list(list)?)))
    }

    fn take_words(&mut self, placeholders: &[ast::Word]) -> Result<Vec<Word>> {
        placeholders.iter().map(|placeholder| self.take_word(placeholder)).collect()
    }

    fn take_word(&mut self, placeholder: &ast::Word) -> Result<Word> {
        self.words
            .get_mut(decode_placeholder_index(placeholder))
            .map(std::mem::take)
            .ok_or_else(|| create_grammar_error(&format!("keyword `{}`", placeholder.value)))
    }

    fn take_redirect(&mut self, placeholder: &ast::IoRedirect) -> Result<Redirect> {
        let ast::IoRedirect::HereString(None, word) = placeholder else {
            return Err(create_grammar_error("file descriptor before a redirection"));
        };
        self.redirects
            .get_mut(decode_placeholder_index(word))
            .and_then(Option::take)
            .ok_or_else(|| create_grammar_error(&format!("redirection target `{}`", word.value)))
    }
}

fn decode_placeholder_index(placeholder: &ast::Word) -> usize {
    placeholder.loc.as_ref().map_or(usize::MAX, |span| span.start.byte_offset)
}

fn build_sequence(mut nodes: Vec<SyntaxNode>) -> SyntaxNode {
    if nodes.len() == 1 { nodes.remove(0) } else { SyntaxNode::Sequence(nodes) }
}

fn create_grammar_error(token_description: &str) -> AnalysisError {
    create_syntax_error(&format!("unexpected {token_description}"))
}
