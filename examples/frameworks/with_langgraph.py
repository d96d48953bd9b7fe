"""A LangGraph agent whose tools run on Toolrail. It takes the place of `ToolNode`."""

import asyncio
import os
import sys
import uuid

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from toolrail import AsyncClient


async def answer(question: str, agent: str = "support", user: str = "c-17") -> str:
    async with AsyncClient() as client:
        model = ChatOpenAI(model=os.environ["MODEL"]).bind_tools(
            await client.list_tools(agent=agent)
        )

        async def think(state):
            return {"messages": [await model.ainvoke(state["messages"])]}

        async def tools(state, config):
            reply, thread = state["messages"][-1], config["configurable"]["thread_id"]
            batch = await client.execute(
                reply,
                agent=agent,
                user=user,
                conversation=thread,
                request_id=f"{thread} {reply.id}",  # so a graph that resumes here repeats nothing
                wait_for_people=True,
            )
            return {"messages": batch.results}

        graph = StateGraph(MessagesState).add_node(think).add_node(tools)
        graph.add_edge(START, "think").add_conditional_edges("think", tools_condition)
        graph.add_edge("tools", "think")
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        state = await graph.compile().ainvoke({"messages": [("user", question)]}, config)
        return state["messages"][-1].text


if __name__ == "__main__":
    print(asyncio.run(answer(*sys.argv[1:])))
