"""Twenty-one tools of the sort and size that a chat front end sends with each message."""

_MORE = (
    " Use it whenever the user asks for this, and pass on only what the user has said."
    " The result is JSON, with an error message if the request could not be fulfilled."
)
_TOOLS = """get_current_timestamp||Get the current Unix timestamp in seconds.
calculate_timestamp|days_ago weeks_ago months_ago years_ago|Get a timestamp that lies in the past.
list_knowledge_bases|count skip|List the knowledge bases that the user can read.
search_knowledge_bases|query count skip|Find knowledge bases by name and description.
query_knowledge_bases|query count|Find the knowledge bases that are closest in meaning to a query.
search_knowledge_files|query knowledge_id count skip|Find files in knowledge bases by their name.
query_knowledge_files|query knowledge_ids count|Search the text of the files in knowledge bases.
view_knowledge_file|file_id|Get the full text of one file in a knowledge base.
search_chats|query count start_timestamp end_timestamp|Search the user's earlier conversations.
view_chat|chat_id|Get all the messages of one earlier conversation.
search_memories|query count|Search what has been remembered about the user.
add_memory|content|Remember a new fact about the user.
replace_memory_content|memory_id content|Change the text of a stored memory.
search_notes|query count start_timestamp end_timestamp|Search the user's notes by title and text.
view_note|note_id|Get the full text of one note.
write_note|title content|Create a new note with a title and text.
replace_note_content|note_id content title|Change the text of a note.
search_web|query count|Search the public web for information.
fetch_url|url|Fetch the main text of a web page.
generate_image|prompt|Generate an image from a description.
execute_code|code|Run Python code and return what it prints."""


def _tool(name, arguments, description):
    names = arguments.split()
    properties = {one: {"type": "integer" if one == "count" else "string"} for one in names}
    parameters = {"type": "object", "properties": properties, "required": names[:1]}
    function = {"name": name, "description": description + _MORE, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [_tool(*line.split("|")) for line in _TOOLS.splitlines()]
