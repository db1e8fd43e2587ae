"""Each framework behind the same three functions, so that one test can drive them all.

`run` has a conversation. `pause` starts one that asks a person about each write, and returns a
function that resumes it from its saved state with the person's answer.
"""

import agents
import pydantic_ai
from google import adk
from google.adk.runners import InMemoryRunner
from google.genai import types
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from mcpsup import adapters

PROMPT = "Go shopping."


class PydanticAi:
    @staticmethod
    def approve(tool, arguments):
        if not tool.read_only:
            raise pydantic_ai.ApprovalRequired
        return True

    def agent(self, box, **options):
        return pydantic_ai.Agent(
            "openai-responses:gpt-5",
            toolsets=[adapters.pydantic_ai.toolset(box, **options)],
            output_type=[str, pydantic_ai.DeferredToolRequests],
        )

    async def run(self, box, **options):
        return await self.agent(box, **options).run(PROMPT)

    async def pause(self, box):
        result = await self.run(box)
        [call], saved = result.output.approvals, result.all_messages_json()

        async def resume(answer):
            await self.agent(box).run(
                message_history=pydantic_ai.ModelMessagesTypeAdapter.validate_json(saved),
                deferred_tool_results=pydantic_ai.DeferredToolResults(
                    approvals={call.tool_call_id: answer}
                ),
            )

        return resume


class LangChain:
    @staticmethod
    def approve(tool, arguments):
        return tool.read_only or interrupt({"tool": tool.name, "arguments": arguments})

    def model(self):
        return ChatOpenAI(model="gpt-5", use_responses_api=True)

    def agent(self, box, saver=None, **options):
        middleware = [adapters.langchain.middleware(box, **options)]
        return create_agent(self.model(), middleware=middleware, checkpointer=saver)

    async def run(self, box, **options):
        return await self.agent(box, **options).ainvoke({"messages": PROMPT})

    async def pause(self, box):
        saver, thread = InMemorySaver(), {"configurable": {"thread_id": "1"}}
        state = await self.agent(box, saver).ainvoke({"messages": PROMPT}, thread)
        assert state["__interrupt__"][0].value["tool"] == "a__order"
        saved = (await self.agent(box, saver).aget_state(thread)).config

        async def resume(answer):
            await self.agent(box, saver).ainvoke(Command(resume=answer), saved)

        return resume


class OpenAiAgents:
    approve = None

    def agent(self, box, **options):
        servers = [adapters.openai_agents.server(box, **options)]
        return agents.Agent(name="shopper", instructions=box.instructions(), mcp_servers=servers)

    async def run(self, box, **options):
        return await agents.Runner.run(self.agent(box, **options), PROMPT)

    async def pause(self, box):
        def is_write(run, agent, tool):
            return not tool.annotations.read_only_hint

        saved = (await self.run(box, require_approval=is_write)).to_state().to_string()

        async def resume(answer):
            agent = self.agent(box, require_approval=is_write)
            state = await agents.RunState.from_string(agent, saved)
            [call] = state.get_interruptions()
            (state.approve if answer else state.reject)(call)
            await agents.Runner.run(agent, state)

        return resume


class Adk:
    approve = None

    def runner(self, box, **options):
        tools = [adapters.adk.toolset(box, **options)]
        return InMemoryRunner(
            adk.Agent(name="shopper", model="gemini-3-flash-preview", tools=tools)
        )

    async def run(self, box, **options):
        return await self.runner(box, **options).run_debug(PROMPT, quiet=True)

    async def pause(self, box):
        options = {"require_confirmation": lambda tool, arguments: not tool.read_only}
        first = self.runner(box, **options)
        events = await first.run_debug(PROMPT, user_id="me", session_id="1", quiet=True)
        calls = [call for event in events for call in event.get_function_calls()]
        [asking] = [call for call in calls if call.name == "adk_request_confirmation"]

        async def resume(answer):
            runner = self.runner(box, **options)
            sessions = runner.session_service
            session = await sessions.create_session(app_name=runner.app_name, user_id="me")
            saved = await first.session_service.get_session(
                app_name=first.app_name, user_id="me", session_id="1"
            )
            for event in saved.events:
                await sessions.append_event(session, event)
            response = types.FunctionResponse(
                id=asking.id, name=asking.name, response={"confirmed": answer}
            )
            message = types.Content(role="user", parts=[types.Part(function_response=response)])
            async for _ in runner.run_async(
                user_id="me", session_id=session.id, new_message=message
            ):
                pass

        return resume


DRIVERS = {
    "pydantic_ai": PydanticAi(),
    "langchain": LangChain(),
    "openai_agents": OpenAiAgents(),
    "adk": Adk(),
}
