def test_a_renamed_agent_and_label_keep_what_was_taught(habitd, tmp_path):
    def declare(agent, label):
        (tmp_path / "config.toml").write_text(
            f"data_dir = 'data'\n[agents.{agent}]\noutput = 'label'\nlabels = ['{label}', 'bug']"
        )

    declare("tickets", "bill")
    (rows := tmp_path / "rows.csv").write_text("input,expected\na refund,bill\nit crashes,bug\n")
    habitd("import", "tickets", rows)
    early = habitd("rename", "agent", "tickets", "support", status=1)
    assert "edit the config first" in early["error"]
    declare("support", "to pay")
    assert "`habitd rename agent tickets support`" in habitd("status", as_json=False)
    assert habitd("rename", "agent", "tickets", "support") == {"tasks": 2, "rolled_back": []}
    assert "`habitd rename label support bill NEW`" in habitd("status")["problems"][0]
    assert "1 tasks" in habitd("rename", "label", "support", "bill", "to pay", as_json=False)
    assert habitd("status")["problems"] == []
    assert habitd("ask", "support", "a refund")["output"] == "to pay"
    assert habitd("verify")["problems"] == []
    declare("support", "other")
    forget = ("forget", "--unused", "--agent", "support")
    assert not habitd(*forget)["erased"]
    assert len(habitd(*forget, "--yes")["agents"]["support"]["tasks"]) == 1
    assert habitd("status")["problems"] == []
