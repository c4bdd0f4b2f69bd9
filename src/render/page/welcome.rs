//! What the page says before anything has been recorded.

use maud::{Markup, html};

/// The script puts the page's own address in its place.
const USUAL_ADDRESS: &str = "http://127.0.0.1:8787/v1/events";
const FIRST_EVENT: &str = r#"{"type":"decision","modelId":"demo/hello"}"#;
const OPENCLAW_INSTALL: &str = concat!(
    "openclaw plugins install gwhealth-openclaw-",
    env!("CARGO_PKG_VERSION"),
    ".tgz --force --accept-capabilities"
);

/// It says how the store was chosen rather than give its path, which no response may hold.
pub(super) fn first_steps() -> Markup {
    let step = |advice: Markup, line: Markup| {
        html! { div { p { (advice) } div.card.command { code { (line) } button.copy type="button" hidden { "Copy" } } } }
    };
    html! {
        (step(
            html! { strong { "Try it." } " Paste this into a shell on this host, and the page turns green:" },
            html! { "curl " span #ingest { (USUAL_ADDRESS) } " -H 'Content-Type: application/json' -d '" (FIRST_EVENT) "'" },
        ))
        (step(
            html! { strong { "LiteLLM." } " Add this under " code { "litellm_settings" } ", restart it, and open " code { "/health/ui" } " on its own port:" },
            html! { "callbacks: [gwhealth.litellm]" },
        ))
        (step(
            html! { strong { "OpenClaw." } " Install the plugin, restart it, and open " code { "/health/ui" } " on its own port:" },
            html! { (OPENCLAW_INSTALL) },
        ))
        (step(
            html! { strong { "Any other gateway." } " Print events as JSON lines, and pipe them in:" },
            html! { "my-gateway | gwhealth record" },
        ))
        p.quiet {
            "This server reads the store that " code { "--db" } " or " code { "GWHEALTH_DB" } " names, or else "
            code { "~/.local/state/gwhealth/health.db" } ". LiteLLM and OpenClaw each keep their own, unless they are given the same "
            code { "GWHEALTH_DB" } ". " code { "gwhealth stores" } " lists the stores with their paths."
        }
    }
}
