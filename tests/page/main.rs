//! The status page, in headless Chromium, through the real binary. The cases are in `cases.mjs`.

#[path = "../support/needs.rs"]
mod needs;
#[path = "../support/node.rs"]
mod node;

#[test]
fn the_status_page_works_in_chromium() {
    let Some(mut cases) = node::script("tests/page/cases.mjs") else { return };
    let Some(chromium) = needs::program("chromium") else { return };
    let output = cases.env("TAPLINE_BIN", env!("CARGO_BIN_EXE_tapline")).env("CHROMIUM", chromium).output().unwrap();
    let (report, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{report}\n{errors}");
}
