//! The `orch chat` command.

use std::io::IsTerminal as _;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use clap::Args;
use tokio_util::sync::CancellationToken;

use crate::cli::output::{self, BOLD, DIM, apply_style, print_line};
use crate::cli::{CommandStatus, TrunkArgs, cancel_on_signal};
use crate::engine::control::{ChatMessage, Control};
use crate::model::journal::messages::{ManagerDraft, Participant};
use crate::util::text::{HintedError, replace_control_characters};

/// Number of previous messages printed when a conversation is resumed.
const HISTORY_MESSAGE_COUNT: usize = 10;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("action").args(["text", "confirm", "decline", "take"]))]
pub struct ChatArgs {
    /// Send this message and print the reply [default: an interactive session, in a terminal]
    text: Vec<String>,
    /// Commit the manager's draft to trunk
    #[arg(long)]
    confirm: bool,
    /// Discard the manager's draft
    #[arg(long)]
    decline: bool,
    /// Write the manager's draft into your checkout instead
    #[arg(long)]
    take: bool,
    /// Print the whole conversation and the draft
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    trunk: TrunkArgs,
}

pub async fn run_chat_command(args: ChatArgs) -> Result<CommandStatus> {
    let control = args.trunk.open_control().await?;
    let conversation = control.load_conversation()?;
    let mut chat = ChatSession {
        printed_count: conversation.messages.len(),
        control,
        cancel_token: cancel_on_signal()?,
        is_quiet: args.json,
    };
    if args.confirm || args.decline || args.take {
        let draft = conversation.draft.ok_or_else(|| {
            HintedError::new("the manager has no draft", "request a draft with `orch chat TEXT`")
        })?;
        match (args.confirm, args.take) {
            (true, _) => chat.confirm_draft(&draft).await?,
            (_, true) => chat.write_draft_to_checkout(&draft)?,
            _ => chat.control.decline_draft(&draft.compute_digest())?,
        }
    } else if !args.text.is_empty() {
        chat.send_message(&args.text.join(" ")).await?;
        chat.prompt_for_draft().await?;
    } else {
        chat.printed_count = chat.printed_count.saturating_sub(HISTORY_MESSAGE_COUNT);
        chat.print_new_messages()?;
        chat.prompt_for_draft().await?;
        if !args.json && std::io::stdin().is_terminal() {
            chat.run_interactive().await?;
        }
    }
    if args.json {
        output::print_json(&chat.control.load_conversation()?)?;
    }
    Ok(CommandStatus::Success)
}

struct ChatSession {
    control: Control,
    cancel_token: CancellationToken,
    /// Number of messages already printed or skipped.
    printed_count: usize,
    is_quiet: bool,
}

impl ChatSession {
    async fn run_interactive(&mut self) -> Result<()> {
        output::print_status(apply_style(
            DIM,
            "Describe what to build, or request the current status. Press Ctrl-D to exit.",
        ));
        while let Some(line) = self.read_line("you> ").await? {
            if line.is_empty() {
                continue;
            }
            self.control = Control::open(Arc::clone(&self.control.engine)).await?;
            if let Err(error) =
                async { self.send_message(&line).await.and(self.prompt_for_draft().await) }.await
            {
                output::print_error(&error);
            }
        }
        Ok(())
    }

    /// Reads a line on a separate thread, so that Ctrl-C cancels without waiting for input.
    async fn read_line(&self, prompt: &'static str) -> Result<Option<String>> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || sender.send(output::read_line(prompt)));
        self.cancel_token.run_until_cancelled(receiver).await.transpose()?.unwrap_or(Ok(None))
    }

    async fn send_message(&mut self, text: &str) -> Result<()> {
        self.print_new_messages()?;
        self.control.send_to_manager(text)?;
        self.printed_count += 1;
        let spinner = indicatif::ProgressBar::new_spinner().with_message("waiting for the manager");
        spinner.enable_steady_tick(std::time::Duration::from_millis(120));
        let reply_result = self.control.wait_for_manager(&self.cancel_token).await;
        spinner.finish_and_clear();
        reply_result.context("your message is saved, but the manager has not replied yet")?;
        self.print_new_messages()
    }

    fn print_new_messages(&mut self) -> Result<()> {
        let messages = self.control.load_conversation()?.messages;
        for ChatMessage { at, message } in
            messages.iter().skip(self.printed_count).filter(|_| !self.is_quiet)
        {
            let from = if message.from == Participant::Director {
                "you".to_owned()
            } else {
                message.from.to_string()
            };
            print_line(format_args!(
                "{} {}",
                apply_style(BOLD, from),
                output::format_timestamp(*at, "%a %H:%M")
            ));
            print_line(replace_control_characters(&textwrap::indent(&message.text, "  ")));
        }
        self.printed_count = messages.len();
        Ok(())
    }

    /// Prints the draft and prompts for confirmation. If stdin is not a terminal, the draft is only
    /// printed.
    async fn prompt_for_draft(&mut self) -> Result<()> {
        let Some(draft) = self.control.load_conversation()?.draft.filter(|_| !self.is_quiet) else {
            return Ok(());
        };
        for file in &draft.files {
            print_line(format_args!(
                "\n{}\n{}",
                apply_style(BOLD, &file.path),
                replace_control_characters(&textwrap::indent(&file.text, "  | "))
            ));
        }
        let is_interactive = std::io::stdin().is_terminal();
        if is_interactive
            && self
                .read_line("Commit this to trunk? [y/N] ")
                .await?
                .is_some_and(|answer| output::is_affirmative_answer(&answer))
        {
            return self.confirm_draft(&draft).await;
        }
        output::print_status(
            "The draft is still pending. `orch chat --confirm` commits it, and `orch chat --decline` discards it.",
        );
        Ok(())
    }

    async fn confirm_draft(&mut self, draft: &ManagerDraft) -> Result<()> {
        let commit = self.control.confirm_draft(&draft.compute_digest()).await?;
        self.printed_count += 1;
        output::print_status(format_args!(
            "Committed {} \"{}\" to {}.",
            commit.to_short_hex(),
            replace_control_characters(&draft.title),
            self.control.engine.trunk.name
        ));
        Ok(())
    }

    fn write_draft_to_checkout(&self, draft: &ManagerDraft) -> Result<()> {
        let root = &self.control.engine.repo.checkout.root;
        let store = &self.control.engine.repo.store;
        for file in &draft.files {
            let original_content = file.replaces.map(|blob| store.read_blob(blob)).transpose()?;
            if fs_err::read(root.join(&file.path))
                .is_ok_and(|current_content| Some(current_content) != original_content)
            {
                bail!(HintedError::new(
                    format!("your checkout has a different version of {}", file.path),
                    "rename that file, or run `git pull`"
                ));
            }
        }
        for file in &draft.files {
            let path = root.join(&file.path);
            fs_err::create_dir_all(path.parent().unwrap_or(root))?;
            fs_err::write(&path, &file.text)?;
            output::print_status(format_args!("Wrote {}.", file.path));
        }
        self.control.decline_draft(&draft.compute_digest())
    }
}
